// Runs model.pt2 of export_models.py with no Python, and prints the sum of each result.
#include <ATen/ops/ones.h>
#include <dlfcn.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <cstdio>

int main(int, char** words) {
  if (!dlopen(words[1], RTLD_NOW) || dlsym(RTLD_DEFAULT, "Py_Initialize")) return 1;
  torch::inductor::AOTIModelPackageLoader model("model.pt2");
  for (const at::Tensor& y : model.run({at::ones({5, 4}), at::ones({2}, at::kLong)})) {
    std::printf("%.9g\n", y.sum().item<double>());
  }
}
