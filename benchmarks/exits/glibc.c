// Hand-tuned assembly from the C library: the limit for the kernels that it has a function for.
#include <string.h>

const void *with_memchr(const unsigned char *data, int byte, size_t n) { return memchr(data, byte, n); }

size_t with_strlen(const char *text) { return strlen(text); }
