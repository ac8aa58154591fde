#include <math.h>

/* Scale each column of a table to a mean of zero and a variance of one. */
void standardize(long rows, long columns, double *data) {
  for (long c = 0; c < columns; c++) {
    double mean = 0, variance = 0;
    for (long r = 0; r < rows; r++)
      mean += data[r * columns + c];
    mean /= rows;
    for (long r = 0; r < rows; r++)
      variance += (data[r * columns + c] - mean) * (data[r * columns + c] - mean);
    double deviation = sqrt(variance / rows);
    for (long r = 0; r < rows; r++)
      data[r * columns + c] = (data[r * columns + c] - mean) / deviation;
  }
}
