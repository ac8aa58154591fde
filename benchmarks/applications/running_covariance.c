/* Add the outer product of each sample to a packed triangle, which a running position walks through. */
#include <stddef.h>

void running_covariance(size_t samples, size_t d, const double *x, double *packed) {
  for (size_t s = 0; s < samples; s++) {
    size_t at = 0;
    for (size_t i = 0; i < d; i++)
      for (size_t j = i; j < d; j++) packed[at++] += x[s * d + i] * x[s * d + j];
  }
}
