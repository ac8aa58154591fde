#include <stdlib.h>

// Steps of the Cahn-Hilliard equation: the chemical potential, its fluxes, and their divergence.
int phase_separation(int steps, int n, double c[n][n]) {
  double(*mu)[n] = calloc(n, sizeof *mu), (*fx)[n] = calloc(n, sizeof *fx), (*fy)[n] = calloc(n, sizeof *fy);
  int failed = !mu || !fx || !fy;
  for (int t = 0; t < steps && !failed; t++) {
    for (int i = 1; i < n - 1; i++)
      for (int j = 1; j < n - 1; j++) {
        double v = c[i][j];
        mu[i][j] = v * v * v - v - 0.5 * (c[i - 1][j] + c[i + 1][j] + c[i][j - 1] + c[i][j + 1] - 4 * v);
      }
    for (int i = 1; i < n - 2; i++)
      for (int j = 1; j < n - 2; j++) {
        fx[i][j] = mu[i][j + 1] - mu[i][j];
        fy[i][j] = mu[i + 1][j] - mu[i][j];
      }
    for (int i = 1; i < n - 1; i++)
      for (int j = 1; j < n - 1; j++) c[i][j] += 0.01 * (fx[i][j] - fx[i][j - 1] + fy[i][j] - fy[i - 1][j]);
  }
  free(mu), free(fx), free(fy);
  return failed;
}
