// Jacobi's method for Laplace's equation, until no point changes by more than a tolerance.
#include <math.h>

int relaxation(int n, int most, double tolerance, double u[n][n], double v[n][n]) {
  int sweeps = 0;
  double change;
  do {
    change = 0;
    for (int i = 1; i < n - 1; i++)
      for (int j = 1; j < n - 1; j++) {
        v[i][j] = 0.25 * (u[i - 1][j] + u[i + 1][j] + u[i][j - 1] + u[i][j + 1]);
        if (fabs(v[i][j] - u[i][j]) > change) change = fabs(v[i][j] - u[i][j]);
      }
    for (int i = 1; i < n - 1; i++)
      for (int j = 1; j < n - 1; j++) u[i][j] = v[i][j];
  } while (++sweeps < most && change > tolerance);
  return sweeps;
}
