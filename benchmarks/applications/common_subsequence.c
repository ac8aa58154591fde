// The table of longest common subsequences, as textbooks write it.
void common_subsequence(int n, int m, const char *a, const char *b, int length[n + 1][m + 1]) {
  for (int i = 0; i <= n; i++)
    for (int j = 0; j <= m; j++) {
      if (i == 0 || j == 0)
        length[i][j] = 0;
      else if (a[i - 1] == b[j - 1])
        length[i][j] = length[i - 1][j - 1] + 1;
      else if (length[i - 1][j] >= length[i][j - 1])
        length[i][j] = length[i - 1][j];
      else
        length[i][j] = length[i][j - 1];
    }
}
