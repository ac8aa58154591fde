/* Many small products, accumulated in place. */
void batched_matmul(int count, int n, float a[count][n][n], float b[count][n][n], float c[count][n][n]) {
  for (int s = 0; s < count; s++)
    for (int i = 0; i < n; i++)
      for (int j = 0; j < n; j++)
        for (int k = 0; k < n; k++)
          c[s][i][j] += a[s][i][k] * b[s][k][j];
}
