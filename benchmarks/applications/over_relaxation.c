// Successive over-relaxation for a pressure field, until the residual is small.
#include <math.h>

int over_relaxation(int n, int most, double tolerance, double *p, const double *source) {
  int sweeps = 0;
  double residual = INFINITY;
  while (residual > tolerance && sweeps < most) {
    residual = 0;
    for (int y = 1; y < n - 1; y++)
      for (int x = 1; x < n - 1; x++) {
        int k = y * n + x;
        double r = 0.25 * (p[k - n] + p[k + n] + p[k - 1] + p[k + 1] - source[k]) - p[k];
        p[k] += 1.7 * r;
        residual = fmax(residual, fabs(r));
      }
    sweeps++;
  }
  return sweeps;
}
