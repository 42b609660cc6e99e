import pytest

from tests.explain.scenes import ADD, CAST
from warpwise.analysis.terms.categories import Category, kernel_category
from warpwise.analysis.terms.names import duration, frame_label, is_library_frame, module_class, short_kernel


@pytest.mark.parametrize(
    ("name", "short"),
    [
        (ADD, "vectorized_elementwise_kernel<add>"),
        (CAST, "vectorized_elementwise_kernel<bfloat16_copy>"),
        ("void cutlass::Kernel2<cutlass_80_simt_sgemm_nn>(cutlass::Params)", "cutlass_80_simt_sgemm_nn"),
        ("void at::native::(anonymous namespace)::softmax_warp<float, 1>(float*, int)", "softmax_warp"),
        ("std::enable_if<!(false), void>::type internal::gemvx::kernel<int>(Params<float>)", "gemvx::kernel"),
        ("_ZN2ck6device19kernel_grouped_convILi64EEEvv", "kernel_grouped_conv"),
        ("saxpy(float*, int)", "saxpy"),
    ],
)
def test_kernel_names_are_shortened(name, short):
    assert short_kernel(name) == short


@pytest.mark.parametrize(
    "name", ["Memcpy HtoD (Pageable -> Device)", "[red]", "</script><b>", "<lambda>", "_Z", ""]
)
def test_other_names_stay_as_typed(name):
    assert short_kernel(name) == name


@pytest.mark.parametrize(
    ("frame", "library"),
    [
        ("torch/nn/modules/module.py(1780): _call_impl", True),
        ("<built-in method mm of type object>", True),
        ("<frozen os>(680): __getitem__", True),
        ("threading.py(1030): _bootstrap", True),
        (r"C:\env\Lib\site-packages\some\thing.py(1): f", True),
        ("/usr/lib/python3.12/json/decoder.py(1): decode", True),
        ("train.py(3): step", False),
        ("/home/me/torch/train.py(3): step", False),
        ("code/train.py(3): step", False),
        ("profile.py(1): <module>", False),
        ("transformers/models/llama/modeling_llama.py(62): forward", False),
    ],
)
def test_library_frames(frame, library):
    assert is_library_frame(frame) is library


def test_labels():
    assert frame_label("src/train.py(3): <module>") == "train.py"
    assert frame_label("<built-in function sleep>") == "sleep"
    assert [module_class(name) for name in ("Conv2d_12", "My_Block_0", "Net")] == [
        "Conv2d",
        "My_Block",
        "Net",
    ]


def test_durations_keep_three_digits_across_units():
    shown = [duration(us) for us in (0, 1.234, 99.96, 999.6, 12_345, 999_600, 4e9)]
    assert shown == ["0", "1.23 µs", "100 µs", "1.00 ms", "12.3 ms", "1.00 s", "4,000 s"]


@pytest.mark.parametrize(
    ("name", "category"),
    [
        ("sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_ffma", Category.MATRIX_PRODUCT),
        ("sm90_xmma_fprop_implicit_gemm_bf16bf16", Category.CONVOLUTION),
        ("cudnn_generated_fort_native_sdpa_sm90_flash_fprop", Category.ATTENTION),
        ("void cudnn::ops::nchwToNhwcKernel<float>(float*)", Category.LAYOUT),
        ("triton_poi_fused_convolution_relu_0", Category.ELEMENTWISE),
        ("void at::native::vectorized_layer_norm_kernel<float>(int)", Category.NORMALIZATION),
        (ADD, Category.ELEMENTWISE),
        ("my_kernel", Category.OTHER),
    ],
)
def test_kernel_categories(name, category):
    assert kernel_category(name) == category
