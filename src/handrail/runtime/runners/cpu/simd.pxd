# What the kernels take from the C compiler: its vector types, sized by the build, and one name for
# each instruction that has no operator.
cdef extern from * nogil:
    """
    typedef float Floats __attribute__((vector_size(4 * LANES)));
    typedef int Ints __attribute__((vector_size(4 * LANES)));
    typedef unsigned Words __attribute__((vector_size(4 * LANES)));
    typedef short Shorts __attribute__((vector_size(4 * LANES)));
    typedef unsigned short Halves __attribute__((vector_size(2 * LANES)));
    #define to_floats(x) __builtin_convertvector((Ints)(x), Floats)
    #define to_words(x) (Words)__builtin_convertvector(x, Ints)
    #define is_less(a, b) (Words)((a) < (b))
    #define shuffle(x, order) __builtin_shuffle(x, order)

    #ifdef __aarch64__
    #include <arm_neon.h>
    #include <sys/auxv.h>
    #define BYTE_ZERO 0
    #define cpu_has_dot() (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)
    #define dot(sums, a, b) (Ints)vdotq_s32((int32x4_t)(sums), (int8x16_t)(a), (int8x16_t)(b))
    #define pair_products(a, b) (Shorts)vpaddq_s16( \
        vmull_s8(vget_low_s8((int8x16_t)(a)), vget_low_s8((int8x16_t)(b))), \
        vmull_high_s8((int8x16_t)(a), (int8x16_t)(b)))
    #define short_dot(a, b) (Ints)vpaddq_s32( \
        vmull_s16(vget_low_s16((int16x8_t)(a)), vget_low_s16((int16x8_t)(b))), \
        vmull_high_s16((int16x8_t)(a), (int16x8_t)(b)))
    #define pair_sums(x) (Ints)vpaddlq_s16((int16x8_t)(x))
    #define larger(a, b) (Floats)vmaxq_f32((float32x4_t)(a), (float32x4_t)(b))
    #define smaller(a, b) (Floats)vminq_f32((float32x4_t)(a), (float32x4_t)(b))
    #define look_up(table, x) (Words)vqtbl1q_u8((uint8x16_t)(table), (uint8x16_t)(x))
    #define from_float16(x) (Floats)vcvt_f32_f16((float16x4_t)(x))
    #define to_float16(x) (Halves)vcvt_f16_f32((float32x4_t)(x))

    #else
    #include <immintrin.h>
    #define BYTE_ZERO 128
    #if LANES == 16
    #define X86(name) _mm512_##name
    #define WHOLE (__m512i)
    #define HALF (__m256i)
    #define cpu_has_dot() __builtin_cpu_supports("avx512vnni")
    #else
    #define X86(name) _mm256_##name
    #define WHOLE (__m256i)
    #define HALF (__m128i)
    #define cpu_has_dot() __builtin_cpu_supports("avxvnni")
    #endif
    #define dot(sums, a, b) (Ints)X86(dpbusd_epi32)(WHOLE(sums), WHOLE(a), WHOLE(b))
    #define pair_products(a, b) (Shorts)X86(maddubs_epi16)(WHOLE(a), WHOLE(b))
    #define short_dot(a, b) (Ints)X86(madd_epi16)(WHOLE(a), WHOLE(b))
    #define pair_sums(x) short_dot(x, X86(set1_epi16)(1))
    #define larger(a, b) (Floats)X86(max_ps)(a, b)
    #define smaller(a, b) (Floats)X86(min_ps)(a, b)
    #define look_up(table, x) (Words)X86(shuffle_epi8)(WHOLE(table), WHOLE(x))
    #define from_float16(x) (Floats)X86(cvtph_ps)(HALF(x))
    #define to_float16(x) (Halves)X86(cvtps_ph)(x, _MM_FROUND_TO_NEAREST_INT)
    #endif

    #if !HAS_DOT
    #undef dot
    #define dot(sums, a, b) ((sums) + pair_sums(pair_products(a, b)))
    #endif
    """
    ctypedef float Floats
    ctypedef int Ints
    ctypedef unsigned int Words
    ctypedef short Shorts  # twice as many as there are lanes
    ctypedef unsigned short Halves
    enum:
        LANES
        TILE_ROWS
        HAS_DOT  # whether `dot` is one instruction: VNNI, or Arm's dot product
        BYTE_ZERO  # the byte that stands for 0 among weights: x86 takes them unsigned, Arm signed

    bint cpu_has_dot()
    void prefetch "__builtin_prefetch"(const void *address, int write, int locality)
    Floats to_floats(Words x)
    Words to_words(Floats x)
    Words widen "to_words"(Halves x)
    Floats larger(Floats a, Floats b)  # a NaN in b is kept
    Floats smaller(Floats a, Floats b)
    Words is_less(Floats a, Floats b)  # all ones where it is
    Floats shuffle(Floats x, Words order)
    Floats from_float16(Halves x)
    Halves to_float16(Floats x)
    Words look_up(Words table, Words x)  # each byte of x indexes the same 16 bytes of the table
    # These multiply bytes of weights by signed bytes of inputs, and add 4 neighbours, or 2.
    Ints dot(Ints sums, Words weights, Words inputs)
    Shorts pair_products(Words weights, Words inputs)
    # These add 2 neighbours among signed shorts: their products, or themselves.
    Ints short_dot(Shorts a, Shorts b)
    Ints pair_sums(Shorts x)

cdef enum:
    PAGE = 32  # tokens in a page of the KV cache

# Ways to store a matrix, by their numbers in GGUF.
cdef enum:
    F32 = 0
    F16 = 1
    Q4_0 = 2
    Q4_1 = 3
    Q5_0 = 6
    Q5_1 = 7
    Q8_0 = 8
    Q2_K = 10
    Q3_K = 11
    Q4_K = 12
    Q5_K = 13
    Q6_K = 14
    IQ4_NL = 20
    IQ4_XS = 23
    BF16 = 30

# What becomes of a product.
cdef enum:
    STORE
    ADD
    SILU_GATE
    GELU_GATE
