// Cholesky factorization of a lower triangle that is stored row after row.
#include <math.h>
#define AT(i, j) l[(i) * ((i) + 1) / 2 + (j)]

void packed_cholesky(int n, double *l) {
  for (int i = 0; i < n; i++) {
    for (int j = 0; j < i; j++) {
      for (int k = 0; k < j; k++) AT(i, j) -= AT(i, k) * AT(j, k);
      AT(i, j) /= AT(j, j);
    }
    for (int k = 0; k < i; k++) AT(i, i) -= AT(i, k) * AT(i, k);
    AT(i, i) = sqrt(AT(i, i));
  }
}
