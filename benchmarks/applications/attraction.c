// Forces between bodies, with small local arrays for the coordinates.
void attraction(int n, const double (*position)[3], const double *mass, double (*force)[3]) {
  for (int i = 0; i < n; i++) {
    double sum[3] = {0};
    for (int j = 0; j < n; j++) {
      double gap[3], square = 0.01;
      for (int d = 0; d < 3; d++) gap[d] = position[j][d] - position[i][d];
      for (int d = 0; d < 3; d++) square += gap[d] * gap[d];
      for (int d = 0; d < 3; d++) sum[d] += gap[d] * mass[j] / (square * square);
    }
    for (int d = 0; d < 3; d++) force[i][d] = sum[d];
  }
}
