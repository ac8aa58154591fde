// Forward substitution with a complex lower triangle, for many right-hand sides.
#include <complex>
#include <cstddef>

extern "C" void impedance_solve(std::size_t n, std::size_t m, const std::complex<double> *lower,
                                std::complex<double> *x) {
  for (std::size_t c = 0; c < m; ++c)
    for (std::size_t i = 0; i < n; ++i) {
      std::complex<double> rest = x[i * m + c];
      for (std::size_t k = 0; k < i; ++k) rest -= lower[i * n + k] * x[k * m + c];
      x[i * m + c] = rest / lower[i * n + i];
    }
}
