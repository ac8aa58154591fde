// The depth of water in each channel from its specific energy, by Newton's method.
#include <math.h>
#include <stddef.h>

static double solve(double energy, double flow) {
  double depth = energy;
  for (int step = 0; step < 40; step++) {
    double head = flow * flow / (19.62 * depth * depth);
    double change = (depth + head - energy) / (1 - 2 * head / depth);
    depth -= change;
    if (fabs(change) < 1e-13) break;
  }
  return depth;
}

double flow_depth(size_t n, const double *energy, const double *flow, double *depth) {
  double volume = 0;
  for (size_t i = 0; i < n; i++) {
    depth[i] = solve(1 + energy[i], flow[i]);
    volume += depth[i];
  }
  return volume;
}
