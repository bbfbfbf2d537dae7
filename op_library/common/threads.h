// Lets a host function prepare a table once, and then share it among a kernel's threads. If each
// thread made its own, the memory would grow with the number of threads.
#ifndef LIBRARY_THREADS_H_
#define LIBRARY_THREADS_H_

#include "mobula/kernel_run.h"

namespace library {

template <typename Body>
void call_on_each_thread(int64_t, const Body& body) {
  body();
}

// Runs body() as a kernel's body is run, on at most `tasks` threads, and waits for it.
template <typename Body>
void on_threads(int64_t tasks, const Body& body) {
  KERNEL_RUN(call_on_each_thread<Body>)(tasks, body);
}

}  // namespace library

#endif  // LIBRARY_THREADS_H_
