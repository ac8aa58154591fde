// The bin of each sample among sorted edges, by binary search.
#include <stddef.h>

void quantile_bins(size_t samples, int bins, const float *edges, const float *x, int *bin) {
  for (size_t i = 0; i < samples; i++) {
    int low = 0, high = bins;
    while (low < high) {
      int middle = (low + high) / 2;
      if (edges[middle] < x[i]) low = middle + 1;
      else high = middle;
    }
    bin[i] = low;
  }
}
