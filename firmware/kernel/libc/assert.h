/* It has no guard, since C lets NDEBUG change between inclusions. */
#include "../opendpu_kernel.h"

#undef assert
#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert(...) ((__VA_ARGS__) ? (void)0 : (printf("assertion failed: %s\n", #__VA_ARGS__), abort()))
#endif
#define static_assert _Static_assert
