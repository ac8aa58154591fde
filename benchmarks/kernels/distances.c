#include <math.h>

/* The Euclidean distance between every pair of points from two sets. */
void distances(int n, int m, int dimensions, const double *x, const double *y, double *out) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++) {
      double sum = 0;
      for (int d = 0; d < dimensions; d++) {
        double difference = x[i * dimensions + d] - y[j * dimensions + d];
        sum += difference * difference;
      }
      out[i * m + j] = sqrt(sum);
    }
}
