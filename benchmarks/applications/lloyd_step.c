/* One step of k-means: add each point to the sum of its nearest centre. */
void lloyd_step(int n, int k, int d, const float *x, const float *centre, float *sum, int *count) {
  for (int i = 0; i < n; i++) {
    int nearest = 0;
    float least = 1e30f;
    for (int c = 0; c < k; c++) {
      float distance = 0;
      for (int j = 0; j < d; j++) {
        float gap = x[i * d + j] - centre[c * d + j];
        distance += gap * gap;
      }
      if (distance < least) least = distance, nearest = c;
    }
    count[nearest]++;
    for (int j = 0; j < d; j++) sum[nearest * d + j] += x[i * d + j];
  }
}
