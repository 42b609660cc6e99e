// Each block reduces its share to one partial result and one count, which the host combines.
// The order depends on the size and the grid alone, so a sum is the same on every run and at any alignment.
// Given: A, B, element, widen, Near, Far, Op, NEUTRAL, BINARY, FILTERS, WIDTH, PACKS, THREADS, NAME.
namespace ww {

// A few terms are combined as Near, which is fast, and those results as Far, which is exact enough for many.
struct Running {
    Far total = (Far)NEUTRAL;
    Index count = 0;

    template <int N, int Packs, bool Aligned>
    __device__ __forceinline__ void take(const A* a, const B* b, Index at) {
        Pack<A, N> x[Packs];
        Pack<B, N> y[Packs] = {};
#pragma unroll
        for (int pack = 0; pack < Packs; pack++) {
            x[pack] = load<N, Aligned>(a + at + pack * THREADS * N);
            if (BINARY) y[pack] = load<N, Aligned>(b + at + pack * THREADS * N);
        }
        Near near = NEUTRAL;
        int kept = 0;
#pragma unroll
        for (int pack = 0; pack < Packs; pack++) {
#pragma unroll
            for (int i = 0; i < N; i++) {
                bool keep;
                Near value = widen(element(x[pack].at[i], y[pack].at[i], &keep));
                near = Op::of(near, keep ? value : NEUTRAL);
                kept += keep;
            }
        }
        total = Op::of(total, (Far)near);
        count += kept;
    }
};

extern "C" __global__ void __launch_bounds__(THREADS)
NAME(const A* a, const B* b, Far* partials, Index* counts, Index size) {
    const Index tile = THREADS * WIDTH * PACKS;
    const Index tiled = size - size % tile;
    const Index first = blockIdx.x * tile + threadIdx.x * WIDTH, stride = gridDim.x * tile;
    Running running;
    if (aligned<WIDTH>(a) && aligned<WIDTH>(b)) {
#pragma unroll 1
        for (Index at = first; at < tiled; at += stride) running.take<WIDTH, PACKS, true>(a, b, at);
    } else {
#pragma unroll 1
        for (Index at = first; at < tiled; at += stride) running.take<WIDTH, PACKS, false>(a, b, at);
    }
#pragma unroll 1
    for (Index at = tiled + (Index)blockIdx.x * THREADS + threadIdx.x; at < size; at += (Index)gridDim.x * THREADS)
        running.take<1, 1, true>(a, b, at);

    Far total = across_team<Op, THREADS>(running.total);
    Index count = FILTERS ? across_team<Sum, THREADS>(running.count) : 0;
    if (threadIdx.x == 0) {
        partials[blockIdx.x] = total;
        if (FILTERS) counts[blockIdx.x] = count;
    }
}

}  // namespace ww
