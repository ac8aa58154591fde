// Steer an antenna array: every beam's conjugated weights against every snapshot.
#include <complex.h>

void beamformer(int beams, int sensors, int snapshots, const float complex *weights, const float complex *signal,
                float complex *out) {
  for (int b = 0; b < beams; b++)
    for (int t = 0; t < snapshots; t++) {
      float complex sum = 0;
      for (int s = 0; s < sensors; s++) sum += conjf(weights[b * sensors + s]) * signal[s * snapshots + t];
      out[b * snapshots + t] = sum;
    }
}
