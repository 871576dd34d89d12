#pragma once
#include "../opendpu_kernel.h"

size_t strlen(const char *);
int strcmp(const char *, const char *), strncmp(const char *, const char *, size_t);
char *strcpy(char *, const char *);
