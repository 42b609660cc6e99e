// Softmax over rows. A team of threads holds a row, or a part of a long one, in registers.
// A row that fits is read once and written once; a longer one is read twice.
// Given: Stored, Real, widen, narrow, LOWEST, MINUS_INFINITY, WIDTH, PACKS, TEAM, THREADS, LONG_ROWS.
namespace ww {

const int SPAN = TEAM * PACKS * WIDTH;

// A NaN is passed over here, and spoils its row through the sum.
struct Largest {
    static __device__ __forceinline__ Real of(Real a, Real b) { return fmax(a, b); }
};

// One thread's values of a span. `length` is a multiple of WIDTH, and the span is aligned to it.
struct Held {
    Real at[PACKS][WIDTH];

    static __device__ __forceinline__ int position(int pack) { return (pack * TEAM + threadIdx.x % TEAM) * WIDTH; }

    __device__ __forceinline__ Held(const Stored* span, int length) {
#pragma unroll
        for (int pack = 0; pack < PACKS; pack++) {
            bool inside = position(pack) < length;
            Pack<Stored, WIDTH> stored = {};
            if (inside) stored = load<WIDTH, true>(span + position(pack));
#pragma unroll
            for (int i = 0; i < WIDTH; i++) at[pack][i] = inside ? widen(stored.at[i]) : MINUS_INFINITY;
        }
    }

    // Never below LOWEST, so that a span of nothing but -inf gives zeros.
    __device__ __forceinline__ Real maximum() const {
        Real top = LOWEST;
#pragma unroll
        for (int i = 0; i < PACKS * WIDTH; i++) top = Largest::of(top, at[i / WIDTH][i % WIDTH]);
        return across_team<Largest, TEAM>(top);
    }

    // Returns this thread's sum.
    __device__ __forceinline__ Real exponentiate(Real top) {
        Real sum = 0;
#pragma unroll
        for (int i = 0; i < PACKS * WIDTH; i++) {
            Real& value = at[i / WIDTH][i % WIDTH];
            value = exp(value - top);
            sum += value;
        }
        return sum;
    }

    __device__ __forceinline__ void write(Stored* span, int length, Real scale) const {
#pragma unroll
        for (int pack = 0; pack < PACKS; pack++) {
            Pack<Stored, WIDTH> stored;
#pragma unroll
            for (int i = 0; i < WIDTH; i++) stored.at[i] = narrow(at[pack][i] * scale);
            // Indexed by packs: with a pointer to elements, the optimiser splits a store into four.
            if (position(pack) < length) ((Pack<Stored, WIDTH>*)span)[pack * TEAM + threadIdx.x % TEAM] = stored;
        }
    }
};

#if !LONG_ROWS

extern "C" __global__ void __launch_bounds__(THREADS)
softmax_rows(const Stored* rows, Stored* out, Index count, Index width) {
    Index row = (Index)blockIdx.x * (THREADS / TEAM) + threadIdx.x / TEAM;
    int length = row < count ? (int)width : 0;  // a team with no row still takes part in the shuffles
    Held held(rows + row * width, length);
    Real sum = across_team<Sum, TEAM>(held.exponentiate(held.maximum()));
    held.write(out + row * width, length, 1 / sum);
}

#else

// A part's maximum and its sum of exp(x - maximum). After the merge, a row's first part holds the row's.
struct Figures { Real top, sum; };

struct Part {
    Index first_of_row, start;
    int length;

    __device__ __forceinline__ Part(unsigned number, Index width, Index parts) {
        Index row = number / (unsigned)parts;
        first_of_row = row * parts;
        Index offset = (number - first_of_row) * SPAN;
        start = row * width + offset;
        length = width - offset < SPAN ? (int)(width - offset) : SPAN;
    }
};

extern "C" __global__ void __launch_bounds__(THREADS)
softmax_measure(const Stored* rows, Figures* figures, Index width, Index parts) {
    Part part(blockIdx.x, width, parts);
    Held held(rows + part.start, part.length);
    Real top = held.maximum();
    Real sum = across_team<Sum, TEAM>(held.exponentiate(top));
    if (threadIdx.x == 0) figures[blockIdx.x] = {top, sum};
}

extern "C" __global__ void __launch_bounds__(THREADS) softmax_merge(Figures* figures, Index parts) {
    Figures* row = figures + blockIdx.x * parts;
    Real top = LOWEST;
#pragma unroll 8
    for (Index part = threadIdx.x; part < parts; part += THREADS) top = Largest::of(top, row[part].top);
    top = across_team<Largest, THREADS>(top);
    double sum = 0;
#pragma unroll 8
    for (Index part = threadIdx.x; part < parts; part += THREADS) sum += row[part].sum * exp(row[part].top - top);
    sum = across_team<Sum, THREADS>(sum);
    if (threadIdx.x == 0) row[0] = {top, (Real)sum};
}

extern "C" __global__ void __launch_bounds__(THREADS)
softmax_normalise(const Stored* rows, Stored* out, const Figures* figures, Index width, Index parts) {
    Part part(gridDim.x - 1 - blockIdx.x, width, parts);  // backwards: what was measured last is still in L2
    Held held(rows + part.start, part.length);
    Figures row = figures[part.first_of_row];
    held.exponentiate(row.top);
    held.write(out + part.start, part.length, 1 / row.sum);
}

#endif

}  // namespace ww
