/* Calls an exported operator and its gradient, and prints each result on a line. */
#include <stdio.h>
#include <stdlib.h>

#include "demo.h"

static void print(mobula_array* array) {
  int64_t size = 1;
  for (int d = 0; d < array->rank; ++d) size *= array->shape[d];
  for (int64_t k = 0; k < size; ++k) printf("%g ", ((float*)array->data)[k]);
  printf("\n");
  free(array->data);
}

int main(void) {
  float xs[] = {1, 2, 3, 4, 5, 6}, ws[] = {1, -2, 3};
  const mobula_array x = {xs, MOBULA_FLOAT32, 2, {2, 3}}, w = {ws, MOBULA_FLOAT32, 1, {3}};
  const double alpha = 2;
  mobula_array y = {0}, dx = {0}, dw = {0};
  const char* failure = demo_scale(NULL, &x, &w, NULL, &y, &alpha);
  if (!failure) failure = demo_scale_backward(NULL, &x, &w, NULL, &x, &dx, &dw, NULL, &alpha);
  if (failure) return fputs(failure, stderr), 1;
  print(&y), print(&dx), print(&dw);
  return 0;
}
