/* There are no files. Both streams are printf()'s. */
#pragma once
#include "../opendpu_kernel.h"

typedef struct opendpu_file FILE;
#define stdout ((FILE *)1)
#define stderr ((FILE *)2)

#define fprintf(stream, ...) ((void)(stream), printf(__VA_ARGS__))
#define fputs(text, stream) fprintf(stream, "%s", text)
#define fflush(stream) ((void)(stream))
#define puts(text) printf("%s\n", text)
#define putchar(letter) printf("%c", (int)(letter))
