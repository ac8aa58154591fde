// Searches: where is the first element that passes a test?
#include <stddef.h>
#include <stdint.h>

const void *find_byte(const unsigned char *data, int byte, size_t n) {
  for (size_t i = 0; i < n; i++)
    if (data[i] == byte) return data + i;
  return NULL;
}

// Clang calls strlen for the plain loop, so this one also stops at a newline.
size_t line_length(const char *text) {
  const char *p = text;
  while (*p && *p != '\n') p++;
  return p - text;
}

size_t length(const char *text) {
  size_t n = 0;
  while (text[n]) n++;
  return n;
}

int find_delimiter(const char *text, int n, char first, char second) {
  for (int i = 0; i < n; i++)
    if (text[i] == first || text[i] == second) return i;
  return -1;
}

int find_line_break(const char *text, int n) {
  for (int i = 0; i + 1 < n; i++)
    if (text[i] == '\r' && text[i + 1] == '\n') return i;
  return -1;
}

int skip_identifier(const char *text, int n) {
  int i = 0;
  while (i < n && ((text[i] >= 'a' && text[i] <= 'z') || (text[i] >= '0' && text[i] <= '9') || text[i] == '_'))
    i++;
  return i;
}

int find_int(const int *values, int n, int key) {
  for (int i = 0; i < n; i++)
    if (values[i] == key) return i;
  return -1;
}

long find_last(const int64_t *values, long n, int64_t key) {
  for (long i = n - 1; i >= 0; i--)
    if (values[i] == key) return i;
  return -1;
}

int first_above(const float *samples, int n, float threshold) {
  int i = 0;
  while (i < n && samples[i] <= threshold) i++;
  return i;
}

int first_clipped(const int16_t *samples, int n, int limit) {
  for (int i = 0; i < n; i++)
    if (samples[i] > limit || samples[i] < -limit) return i;
  return n;
}
