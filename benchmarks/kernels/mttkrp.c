/* A 3-way tensor times the Khatri-Rao product of two factors: the core of a CP decomposition. */
void mttkrp(long n, long rank, const double *tensor, const double *b, const double *c, double *a) {
  for (long i = 0; i < n; i++)
    for (long r = 0; r < rank; r++) {
      double sum = 0;
      for (long j = 0; j < n; j++)
        for (long k = 0; k < n; k++)
          sum += tensor[(i * n + j) * n + k] * b[j * rank + r] * c[k * rank + r];
      a[i * rank + r] = sum;
    }
}
