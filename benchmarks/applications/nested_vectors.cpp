// The shortest paths of at most two edges, in vectors of vectors.
#include <algorithm>
#include <vector>

__attribute__((noinline)) static void relax(std::vector<std::vector<int>> &cost, const std::vector<std::vector<int>> &edge) {
  const size_t n = edge.size();
  for (size_t from = 0; from < n; ++from)
    for (size_t to = 0; to < n; ++to)
      for (size_t via = 0; via < n; ++via)
        cost[from][to] = std::min(cost[from][to], edge[from][via] + edge[via][to]);
}

extern "C" void nested_vectors(long n, int *weights) {
  std::vector<std::vector<int>> edge;
  for (long i = 0; i < n; i++) edge.emplace_back(weights + i * n, weights + (i + 1) * n);
  auto cost = edge;
  relax(cost, edge);
  for (long i = 0; i < n; i++) std::copy(cost[i].begin(), cost[i].end(), weights + i * n);
}
