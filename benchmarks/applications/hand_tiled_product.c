// A product that someone has already blocked for the cache.
#define TILE 32
#define MIN(a, b) ((a) < (b) ? (a) : (b))

void hand_tiled_product(int n, const double *a, const double *b, double *c) {
  for (int ii = 0; ii < n; ii += TILE)
    for (int jj = 0; jj < n; jj += TILE)
      for (int kk = 0; kk < n; kk += TILE)
        for (int i = ii; i < MIN(ii + TILE, n); i++)
          for (int j = jj; j < MIN(jj + TILE, n); j++) {
            double sum = c[i * n + j];
            for (int k = kk; k < MIN(kk + TILE, n); k++) sum += a[i * n + k] * b[k * n + j];
            c[i * n + j] = sum;
          }
}
