#include <stdint.h>

/* The sum of squared differences between a square patch and an 8-bit image, at every position. */
void template_match(int height, int width, int size, const uint8_t *image, const uint8_t *patch, int *score) {
  for (int y = 0; y <= height - size; y++)
    for (int x = 0; x <= width - size; x++) {
      int sum = 0;
      for (int dy = 0; dy < size; dy++)
        for (int dx = 0; dx < size; dx++) {
          int difference = image[(y + dy) * width + x + dx] - patch[dy * size + dx];
          sum += difference * difference;
        }
      score[y * width + x] = sum;
    }
}
