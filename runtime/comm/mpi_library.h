// The MPI that the process has loaded, whichever of the two binary interfaces it has. Not part of
// the public API.
#pragma once

#include <cstdint>
#include <optional>

namespace gr::mpi {

// A pointer in Open MPI, and an int in MPICH. Both travel in one register, and an int that MPI
// writes fills the low half.
using Handle = uintptr_t;

// The calls throw a RunError if MPI reports an error.
class Library {
 public:
  // Throws unless the process has an MPI that is initialized, and not yet finalized.
  static const Library& Running();

  // Throws unless it is a communicator within one group.
  Handle CommunicatorOf(int fortran) const;
  // Starts to copy it, and returns the request.
  Handle StartCopy(Handle comm, Handle* copy) const;
  void ReturnErrors(Handle comm) const;
  void Free(Handle comm) const;
  int Rank(Handle comm) const;
  int Size(Handle comm) const;

  // Both return the request. With no `peer`, any may send.
  Handle StartSend(Handle comm, int peer, int tag, const void* data, int bytes) const;
  Handle StartReceive(Handle comm, std::optional<int> peer, int tag, void* data, int bytes) const;
  // Whether it has ended, after which it is gone. Of a receive, it can tell the bytes that came.
  bool Test(Handle& request, int* received = nullptr) const;
  // These end a receive, and let a send go on unwatched.
  void Cancel(Handle& request) const noexcept;
  void Forget(Handle& request) const noexcept;

  // Has MPI_Finalize() call it, while MPI still works.
  void AtFinalize(int (*call)(Handle, int, void*, void*)) const;

 private:
  explicit Library(void* library);

  template <typename... Args>
  int Try(const char* name, Args... args) const;
  template <typename... Args>
  void Call(const char* name, Args... args) const;
  void Check(const char* name, int result) const;

  void* library_;
  bool is_open_mpi_;
  Handle world_, self_, null_, byte_, errors_return_;
  int any_source_;
  // The calls of each step.
  int (*send_)(const void*, int, Handle, int, int, Handle, Handle*);
  int (*receive_)(void*, int, Handle, int, int, Handle, Handle*);
  int (*test_)(Handle*, int*, void*);
  int (*count_)(const void*, Handle, int*);
};

}  // namespace gr::mpi
