// out[i] = element(a[i], b[i]), and kept[i] says whether the filters let it through. A thread takes one pack.
// Given: A, B, Result, element, BINARY, FILTERS, WIDTH, THREADS, NAME.
namespace ww {

template <int N, bool Aligned>
__device__ __forceinline__ void map_pack(const A* a, const B* b, Result* out, bool* kept, Index at) {
    Pack<A, N> x = load<N, Aligned>(a + at);
    Pack<B, N> y = {};
    if (BINARY) y = load<N, Aligned>(b + at);
    Pack<Result, N> values;
    Pack<bool, N> flags;
#pragma unroll
    for (int i = 0; i < N; i++) values.at[i] = element(x.at[i], y.at[i], &flags.at[i]);
    store<N, Aligned>(out + at, values);
    if (FILTERS) store<N, Aligned>(kept + at, flags);
}

extern "C" __global__ void __launch_bounds__(THREADS)
NAME(const A* a, const B* b, Result* out, bool* kept, Index size) {
    Index block_start = (Index)blockIdx.x * (THREADS * WIDTH);
    bool whole = block_start + THREADS * WIDTH <= size;
    if (whole && aligned<WIDTH>(a) && aligned<WIDTH>(b) && aligned<WIDTH>(out) && aligned<WIDTH>(kept)) {
        map_pack<WIDTH, true>(a, b, out, kept, block_start + threadIdx.x * WIDTH);
        return;
    }
#pragma unroll 1
    for (int round = 0; round < WIDTH; round++) {
        Index at = block_start + round * THREADS + threadIdx.x;
        if (at < size) map_pack<1, true>(a, b, out, kept, at);
    }
}

}  // namespace ww
