#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// Morphological opening with a 3 x 3 square: an erosion, then a dilation. Outside, the eroded image is zero.
void opening(int height, int width, const uint8_t *in, uint8_t *out) {
  int pitch = width + 2;
  uint8_t *eroded = malloc((size_t)(height + 2) * pitch);
  memset(eroded, 0, (size_t)(height + 2) * pitch);
  for (int y = 1; y < height - 1; y++)
    for (int x = 1; x < width - 1; x++) {
      uint8_t least = 255;
      for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++)
          if (in[(y + dy) * width + x + dx] < least) least = in[(y + dy) * width + x + dx];
      eroded[(y + 1) * pitch + x + 1] = least;
    }
  for (int y = 0; y < height; y++)
    for (int x = 0; x < width; x++) {
      uint8_t most = 0;
      for (int dy = 0; dy < 3; dy++)
        for (int dx = 0; dx < 3; dx++)
          if (eroded[(y + dy) * pitch + x + dx] > most) most = eroded[(y + dy) * pitch + x + dx];
      out[y * width + x] = most;
    }
  free(eroded);
}
