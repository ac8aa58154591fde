// The inner loop of an insertion sort leaves after a number of iterations that cannot be predicted.

void insertion_sort(int *values, int rows, int n) {
  for (int row = 0; row < rows; row++, values += n)
    for (int i = 1; i < n; i++) {
      int value = values[i], j = i - 1;
      for (; j >= 0 && values[j] > value; j--) values[j + 1] = values[j];
      values[j + 1] = value;
    }
}
