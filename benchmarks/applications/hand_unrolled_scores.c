// Dot products of queries and keys, unrolled by hand into four partial sums.
void hand_unrolled_scores(int n, int d, const float *queries, const float *keys, float *scores) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) {
      const float *q = queries + i * d, *k = keys + j * d;
      float s0 = 0, s1 = 0, s2 = 0, s3 = 0;
      int t = 0;
      for (; t + 3 < d; t += 4) {
        s0 += q[t] * k[t];
        s1 += q[t + 1] * k[t + 1];
        s2 += q[t + 2] * k[t + 2];
        s3 += q[t + 3] * k[t + 3];
      }
      for (; t < d; t++) s0 += q[t] * k[t];
      scores[i * n + j] = (s0 + s1) + (s2 + s3);
    }
}
