// Squared distances between all pairs, in the upper triangle without its diagonal.
void condensed_distances(long n, long d, const float *points, float *out) {
  for (long i = 0; i < n; i++)
    for (long j = i + 1; j < n; j++) {
      float total = 0;
      for (long f = 0; f < d; f++) {
        float gap = points[i * d + f] - points[j * d + f];
        total += gap * gap;
      }
      out[n * i - i * (i + 1) / 2 + j - i - 1] = total;
    }
}
