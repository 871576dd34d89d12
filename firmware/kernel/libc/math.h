/* opendpu_kernel.h has the functions that come with the compiler. */
#pragma once
#include "../opendpu_kernel.h"

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define HUGE_VAL __builtin_huge_val()
#define HUGE_VALF __builtin_huge_valf()
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440

#define isnan(x) __builtin_isnan(x)
#define isinf(x) __builtin_isinf(x)
#define isfinite(x) __builtin_isfinite(x)
#define signbit(x) __builtin_signbit(x)

#define OPENDPU_MATH(real, f)                                                                        \
    real pow##f(real, real), cbrt##f(real), hypot##f(real, real), fma##f(real, real, real);         \
    real expm1##f(real), log1p##f(real), log10##f(real), ldexp##f(real, int), frexp##f(real, int *); \
    real asin##f(real), acos##f(real), atan##f(real), atan2##f(real, real);                         \
    real sinh##f(real), cosh##f(real), tanh##f(real), erf##f(real);                                 \
    real rint##f(real), nearbyint##f(real), copysign##f(real, real);                                \
    long lrint##f(real), lround##f(real);
OPENDPU_MATH(float, f)
OPENDPU_MATH(double, )
