/* The cheapest way to bracket a product of n matrices, the i-th being size[i] by size[i + 1]. */
void matrix_chain(int n, const int *size, int cost[n][n]) {
  for (int i = n - 1; i >= 0; i--)
    for (int j = i + 1; j < n; j++) {
      int best = 1 << 30;
      for (int k = i; k < j; k++) {
        int split = cost[i][k] + cost[k + 1][j] + size[i] * size[k + 1] * size[j + 1];
        if (split < best)
          best = split;
      }
      cost[i][j] = best;
    }
}
