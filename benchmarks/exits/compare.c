// Comparisons: several streams, read side by side.
#include <math.h>

// The second string starts `shift` bytes in, so the two cross their pages at different times.
int compare_strings(const unsigned char *a, const unsigned char *b, int shift) {
  b += shift;
  while (*a && *a == *b) a++, b++;
  return *a - *b;
}

int all_close(const double *a, const double *b, int n, double tolerance) {
  for (int i = 0; i < n; i++)
    if (fabs(a[i] - b[i]) > tolerance) return 0;
  return 1;
}

int sorted_prefix(const int *values, int n) {
  for (int i = 1; i < n; i++)
    if (values[i] < values[i - 1]) return i;
  return n;
}

int first_flagged(const int *flags, const int *values, int n) {
  for (int i = 0; i < n; i++)
    if (flags[i] && values[i] < 0) return i;
  return n;
}
