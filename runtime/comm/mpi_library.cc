#include "graphrun/runtime/comm/mpi_library.h"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <bit>

#include "graphrun/base/messages.h"

namespace gr::mpi {
namespace {

static_assert(std::endian::native == std::endian::little);

// Larger than the MPI_Status of either.
using Status = std::array<int64_t, 8>;

template <typename Function>
Function* Find(void* library, const char* name) {
  void* const function = dlsym(library, name);
  if (function == nullptr) Fail("the program's MPI lacks {}; version 3.0 or later is needed", name);
  return reinterpret_cast<Function*>(function);
}

bool Says(void* library, const char* question) {
  void* const ask = dlsym(library, question);
  int answer = 0;
  return ask != nullptr && reinterpret_cast<int (*)(int*)>(ask)(&answer) == 0 && answer != 0;
}

void* InitializedLibrary() {
  if (Says(RTLD_DEFAULT, "MPI_Initialized")) return RTLD_DEFAULT;
  // Python loads its modules, and so their MPI, out of everyone else's sight.
  std::vector<std::string> paths;
  const auto note = [](dl_phdr_info* loaded, size_t, void* list) {
    if (std::string_view(loaded->dlpi_name).find("libmpi") != std::string_view::npos) {
      static_cast<std::vector<std::string>*>(list)->emplace_back(loaded->dlpi_name);
    }
    return 0;
  };
  dl_iterate_phdr(note, &paths);
  for (const std::string& path : paths) {
    void* const library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library != nullptr && Says(library, "MPI_Initialized")) return library;
  }
  Fail("the process has no MPI that is running: call MPI_Init first, and link MPI dynamically");
}

// MPI 5's own interface has other constants than either.
void ExpectMpich(void* library) {
  std::string version(1 << 14, '\0');
  int length = 0;
  Find<int(char*, int*)>(library, "MPI_Get_library_version")(version.data(), &length);
  Dl_info file = {};
  dladdr(dlsym(library, "MPI_Initialized"), &file);
  const bool is_standard = std::string_view(file.dli_fname).find("_abi.") != std::string_view::npos;
  for (const char* kin : {"MPICH", "MVAPICH", "Intel(R) MPI"}) {
    if (!is_standard && version.find(kin) != std::string::npos) return;
  }
  Fail(
      "{} has the binary interface of neither Open MPI nor MPICH; derive a gr::Communicator for it",
      file.dli_fname);
}

}  // namespace

template <typename... Args>
int Library::Try(const char* name, Args... args) const {
  return Find<int(Args...)>(library_, name)(args...);
}

template <typename... Args>
void Library::Call(const char* name, Args... args) const {
  Check(name, Try(name, args...));
}

void Library::Check(const char* name, int result) const {
  if (result == 0) return;
  std::array<char, 2048> text = {};
  int length = 0;
  Try("MPI_Error_string", result, text.data(), &length);
  const std::string_view cause = text.data();
  Fail<RunError>("{} failed: {}", name, cause.substr(0, cause.find('\n')));
}

Library::Library(void* library)
    : library_(library), is_open_mpi_(dlsym(library, "ompi_mpi_comm_world") != nullptr) {
  if (!is_open_mpi_) ExpectMpich(library);
  const auto constant = [&](const char* in_open_mpi, Handle in_mpich) {
    return is_open_mpi_ ? reinterpret_cast<Handle>(dlsym(library, in_open_mpi)) : in_mpich;
  };
  world_ = constant("ompi_mpi_comm_world", 0x44000000);
  self_ = constant("ompi_mpi_comm_self", 0x44000001);
  null_ = constant("ompi_mpi_comm_null", 0x04000000);
  byte_ = constant("ompi_mpi_byte", 0x4c00010d);
  errors_return_ = constant("ompi_mpi_errors_return", 0x54000001);
  any_source_ = is_open_mpi_ ? -1 : -2;
  const auto find = [&]<typename Function>(Function*& function, const char* name) {
    function = Find<Function>(library, name);
  };
  find(send_, "MPI_Isend");
  find(receive_, "MPI_Irecv");
  find(test_, "MPI_Test");
  find(count_, "MPI_Get_count");
}

const Library& Library::Running() {
  static const Library mpi(InitializedLibrary());
  if (Says(mpi.library_, "MPI_Finalized")) Fail("MPI has been finalized");
  return mpi;
}

Handle Library::CommunicatorOf(int fortran) const {
  const Handle comm = is_open_mpi_ ? Find<Handle(int)>(library_, "MPI_Comm_f2c")(fortran)
                                   : static_cast<uint32_t>(fortran);
  if (comm == null_) Fail("the MPI communicator is MPI_COMM_NULL");
  // MPI reports a wrong handle to one of these, whose usual answer is to end the program.
  std::array<std::pair<Handle, Handle>, 2> handlers = {{{world_, 0}, {self_, 0}}};
  for (auto& [owner, handler] : handlers) {
    Call("MPI_Comm_get_errhandler", owner, &handler);
    ReturnErrors(owner);
  }
  int joins_groups = 0;
  const bool is_valid = comm != 0 && Try("MPI_Comm_test_inter", comm, &joins_groups) == 0;
  for (auto& [owner, handler] : handlers) {
    Call("MPI_Comm_set_errhandler", owner, handler);
    Call("MPI_Errhandler_free", &handler);
  }
  if (!is_valid) Fail("{} is not the Fortran handle of an MPI communicator", fortran);
  if (joins_groups != 0) Fail("the MPI communicator joins two groups; merge them first");
  return comm;
}

Handle Library::StartCopy(Handle comm, Handle* copy) const {
  Handle request = 0;
  Call("MPI_Comm_idup", comm, copy, &request);
  return request;
}

void Library::ReturnErrors(Handle comm) const {
  Call("MPI_Comm_set_errhandler", comm, errors_return_);
}

void Library::Free(Handle comm) const { Call("MPI_Comm_free", &comm); }

int Library::Rank(Handle comm) const {
  int rank = 0;
  Call("MPI_Comm_rank", comm, &rank);
  return rank;
}

int Library::Size(Handle comm) const {
  int size = 0;
  Call("MPI_Comm_size", comm, &size);
  return size;
}

Handle Library::StartSend(Handle comm, int peer, int tag, const void* data, int bytes) const {
  Handle request = 0;
  Check("MPI_Isend", send_(data, bytes, byte_, peer, tag, comm, &request));
  return request;
}

Handle Library::StartReceive(Handle comm, std::optional<int> peer, int tag, void* data,
                             int bytes) const {
  Handle request = 0;
  Check("MPI_Irecv", receive_(data, bytes, byte_, peer.value_or(any_source_), tag, comm, &request));
  return request;
}

bool Library::Test(Handle& request, int* received) const {
  if (request == 0) return true;
  Status status;
  int ended = 0;
  const int result = test_(&request, &ended, status.data());
  if (ended != 0 || result != 0) request = 0;
  Check("MPI_Test", result);
  if (ended != 0 && received != nullptr) count_(status.data(), byte_, received);
  return ended != 0;
}

void Library::Cancel(Handle& request) const noexcept {
  Status status;
  if (request != 0 && Try("MPI_Cancel", &request) == 0) Try("MPI_Wait", &request, status.data());
  request = 0;
}

void Library::Forget(Handle& request) const noexcept {
  if (request != 0) Try("MPI_Request_free", &request);
  request = 0;
}

void Library::AtFinalize(int (*call)(Handle, int, void*, void*)) const {
  int (*const copy_nothing)(Handle, int, void*, void*, void*, int*) =
      [](Handle, int, void*, void*, void*, int* copies) { return *copies = 0; };
  int key = 0;
  Call("MPI_Comm_create_keyval", copy_nothing, call, &key, static_cast<void*>(nullptr));
  Call("MPI_Comm_set_attr", self_, key, static_cast<void*>(nullptr));
}

}  // namespace gr::mpi
