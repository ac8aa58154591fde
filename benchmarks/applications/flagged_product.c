// A matrix product whose operands may be transposed, as flags say.
void flagged_product(int transpose_a, int transpose_b, int n, const float *a, const float *b, float *c) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) {
      float sum = 0;
      for (int k = 0; k < n; k++)
        sum += (transpose_a ? a[k * n + i] : a[i * n + k]) * (transpose_b ? b[j * n + k] : b[k * n + j]);
      c[i * n + j] = sum;
    }
}
