static int min(int a, int b) { return a < b ? a : b; }

/* Levenshtein's table for two strings of n - 1 and m - 1 letters. */
int edit_distance(int n, int m, const char *a, const char *b, int cost[n][m]) {
  for (int i = 0; i < n; i++)
    cost[i][0] = i;
  for (int j = 0; j < m; j++)
    cost[0][j] = j;
  for (int i = 1; i < n; i++)
    for (int j = 1; j < m; j++)
      cost[i][j] = min(cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]), min(cost[i - 1][j], cost[i][j - 1]) + 1);
  return cost[n - 1][m - 1];
}
