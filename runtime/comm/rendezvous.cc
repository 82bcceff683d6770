#include "graphrun/runtime/comm/rendezvous.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <thread>

#include "graphrun/base/messages.h"
#include "graphrun/runtime/comm/secret.h"

namespace gr::net {
namespace {

// Lets the chief's verdict, which names the missing, come before a worker gives up by itself.
constexpr auto kChiefsLead = std::chrono::seconds(1);
// Of the timeout, for making the connections. Those who have all of theirs already count silence,
// and should hear first whom the others are waiting for.
constexpr double kShareForLinks = 0.75;
constexpr auto kPauseBetweenCalls = std::chrono::milliseconds(20);

// Whether the worker is on the chief's machine, and nothing relays between them. It goes by what
// the worker says, since a relay would be the one whom the socket shows.
bool IsBesideChief(const Hello& hello, const Channel& channel) {
  const Address chief = LocalAddress(channel.socket());
  const std::string host = Address::Parse(hello.address).host;
  return hello.chief == chief.ToString() && (IsLoopback(host) || host == chief.host);
}

class RendezvousState {
 public:
  explicit RendezvousState(const JobOptions& job)
      : job_(job), chief_(Address::Parse(job.chief)), everywhere_(IsLoopbackOnlyHere(chief_.host)) {
    mesh_.peers.resize(job.size);
    mesh_.timeout_seconds = job.timeout_seconds;
    addresses_.resize(job.size);
  }

  Mesh Hold(Descriptor listener) {
    try {
      if (job_.rank == 0) {
        Host(std::move(listener));
      } else {
        Visit();
      }
      MakeLinks();
    } catch (const Error& error) {
      for (Peer& peer : mesh_.peers) {
        if (peer.control) peer.control.Send(Failure{error.what()});
      }
      throw;
    }
    if (job_.rank != 0) mesh_.acceptor = Acceptor();
    return std::move(mesh_);
  }

 private:
  std::string Name(int rank) const { return NameOf(job_, rank); }

  Descriptor ListenAt(const std::string& host, int port) const {
    try {
      return Listen({everywhere_ ? "0.0.0.0" : host, port});
    } catch (const RunError&) {
      RethrowAt(Name(job_.rank), std::current_exception());
    }
  }

  void Host(Descriptor listener) {
    if (!listener) listener = ListenAt(chief_.host, chief_.port);
    mesh_.acceptor = Acceptor(std::move(listener), job_.token);
    const Clock::time_point deadline = Clock::now() + Seconds(job_.timeout_seconds);
    const std::string missing =
        AdmitUntil(deadline, [](const Peer& peer) { return !!peer.control; });
    if (!missing.empty()) {
      const std::string& refusal = mesh_.acceptor.last_refusal();
      Fail<RunError>("{} did not arrive at {} within {} s{}", missing, job_.chief,
                     job_.timeout_seconds,
                     refusal.empty() ? "" : "; a caller was refused: " + refusal);
    }
    // One that died while it waited must not be handed to the others.
    HearOthers();
    mesh_.encrypt = job_.encrypt.value_or(!on_one_machine_);
    rendezvous_id_ = RandomToken();
    const auto timeout_ms = static_cast<uint64_t>(std::ceil(job_.timeout_seconds * 1000));
    for (int rank = 1; rank < job_.size; ++rank) {
      mesh_.peers[rank].control.Send(
          Welcome{timeout_ms, mesh_.encrypt, addresses_, rendezvous_id_});
      mesh_.peers[rank].control.Flush(deadline + kChiefsLead);
    }
  }

  void Visit() {
    std::string cause;
    Channel& channel = mesh_.peers[0].control;
    const auto hello = [&](const Descriptor& socket) { return OpenAcceptor(socket); };
    channel = Call(0, chief_, hello, Clock::now() + Seconds(job_.timeout_seconds), cause);
    if (!channel) {
      Fail<RunError>("worker 0 could not be reached at {} within {} s: {}", job_.chief,
                     job_.timeout_seconds, cause);
    }
    const Address chief = RemoteAddress(channel.socket());
    Welcome welcome = AwaitWelcome(channel);
    mesh_.timeout_seconds = static_cast<double>(welcome.timeout_ms) / 1000;
    mesh_.encrypt = welcome.encrypt != 0;
    rendezvous_id_ = std::move(welcome.rendezvous_id);
    addresses_ = std::move(welcome.addresses);
    addresses_[0] = chief.ToString();
  }

  // Listens at the address by which it reached the chief, as its own name may lead nowhere.
  Hello OpenAcceptor(const Descriptor& to_chief) {
    // That of an earlier call may hold the port.
    mesh_.acceptor = Acceptor();
    Address own = LocalAddress(to_chief);
    Descriptor listener = ListenAt(own.host, job_.port);
    own.port = LocalAddress(listener).port;
    mesh_.acceptor = Acceptor(std::move(listener), job_.token);
    return {job_.id,
            static_cast<uint32_t>(job_.rank),
            static_cast<uint32_t>(job_.size),
            static_cast<uint32_t>(job_.ps_tasks),
            own.ToString(),
            RemoteAddress(to_chief).ToString()};
  }

  Welcome AwaitWelcome(Channel& channel) const {
    std::optional<Message> answer =
        channel.Await(Clock::now() + Seconds(job_.timeout_seconds) + kChiefsLead);
    if (!answer && channel.ended()) Fail<RunError>("worker 0 died before the job started");
    if (!answer) {
      Fail<RunError>("worker 0 at {} did not start the job within {} s", job_.chief,
                     job_.timeout_seconds);
    }
    if (const auto* failure = std::get_if<Failure>(&*answer)) {
      Fail<RunError>("{}", failure->message);
    }
    auto* welcome = std::get_if<Welcome>(&*answer);
    if (welcome == nullptr || welcome->addresses.size() != job_.size ||
        welcome->timeout_ms > JobOptions::kLongestTimeout * 1000) {
      Fail<RunError>("what answers for worker 0 at {} breaks the protocol", job_.chief);
    }
    return std::move(*welcome);
  }

  // Calls again if it is hung up on, as by an acceptor that strangers crowd. If it returns no
  // channel, `cause` says why.
  Channel Call(int rank, const Address& address,
               const std::function<Message(const Descriptor&)>& first_message,
               Clock::time_point deadline, std::string& cause) const {
    while (Descriptor socket = Connect(address, deadline, cause)) {
      Channel channel(std::move(socket), Tls::Role::kCaller, job_.token);
      channel.Send(first_message(channel.socket()));
      if (IsAdmitted(channel, rank, address, deadline)) return channel;
      cause = channel.ended() ? "it hangs up" : "it does not answer";
      if (Clock::now() + kPauseBetweenCalls >= deadline) break;
      std::this_thread::sleep_for(kPauseBetweenCalls);
    }
    return {};
  }

  // False if no answer comes. Throws if it is another one.
  bool IsAdmitted(Channel& channel, int rank, const Address& address,
                  Clock::time_point deadline) const {
    const std::string callee = fmt::format("{} at {}", Name(rank), address.ToString());
    std::optional<Message> answer;
    try {
      answer = channel.Await(deadline);
    } catch (const InputError& error) {
      Fail<RunError>("what answers for {} speaks {}", callee, error.what());
    }
    if (channel.tls().state() == Tls::State::kGarbled) {
      Fail<RunError>("what answers for {} is no worker of this job, or runs another release",
                     callee);
    }
    if (channel.tls().state() == Tls::State::kSecretsDiffer) answer = Refusal{OtherSecretRefusal()};
    if (!answer) return false;
    if (const auto* refusal = std::get_if<Refusal>(&*answer)) {
      Fail<RunError>("{} was refused at {}: {}", Name(job_.rank), address.ToString(),
                     refusal->reason);
    }
    if (!std::holds_alternative<Admission>(*answer)) {
      Fail<RunError>("what answers for {} breaks the protocol", callee);
    }
    return true;
  }

  void MakeLinks() {
    const Clock::time_point deadline =
        Clock::now() + Seconds(mesh_.timeout_seconds * kShareForLinks);
    for (int rank = 0; rank < job_.rank; ++rank) {
      Peer& peer = mesh_.peers[rank];
      if (rank > 0) peer.control = LinkTo(rank, Link::kControl, deadline);
      peer.data = LinkTo(rank, Link::kData, deadline);
    }
    const std::string missing =
        AdmitUntil(deadline, [](const Peer& peer) { return peer.control && peer.data; });
    if (!missing.empty()) {
      Fail<RunError>("{} arrived, but did not connect to {} in time", missing, Name(job_.rank));
    }
  }

  Channel LinkTo(int rank, Link::Purpose purpose, Clock::time_point deadline) {
    Address address = Address::Parse(addresses_[rank]);
    // A worker that reached the chief over loopback is on the chief's machine.
    if (const Address chief = Address::Parse(addresses_[0]);
        IsLoopback(address.host) && !IsLoopback(chief.host)) {
      address.host = chief.host;
    }
    const auto link = [&](const Descriptor&) {
      return Link{rendezvous_id_, static_cast<uint32_t>(job_.rank), purpose,
                  static_cast<uint32_t>(rank)};
    };
    std::string cause;
    Channel channel = Call(rank, address, link, deadline, cause);
    if (!channel) {
      // It may have gone because the job failed, and then its reason is the better one.
      HearOthers();
      Fail<RunError>("{} cannot be reached at {} from {}: {}", Name(rank), address.ToString(),
                     Name(job_.rank), cause);
    }
    return channel;
  }

  // Lets in the workers of higher rank until each is `complete`. Names those that are not.
  std::string AdmitUntil(Clock::time_point deadline, bool (*complete)(const Peer&)) {
    constexpr auto kLongestWait = std::chrono::milliseconds(500);
    constexpr size_t kMostNamed = 8;
    while (true) {
      for (Acceptor::Caller& caller : mesh_.acceptor.Admit()) Seat(std::move(caller));
      std::vector<std::string> missing;
      for (int rank = job_.rank + 1; rank < job_.size; ++rank) {
        if (!complete(mesh_.peers[rank])) missing.push_back(Name(rank));
      }
      if (missing.empty()) return "";
      HearOthers();
      if (Clock::now() >= deadline) {
        if (missing.size() <= kMostNamed) return Join(missing);
        return fmt::format("{} and {} others", missing[0], missing.size() - 1);
      }
      std::vector<pollfd> sockets;
      mesh_.acceptor.Watch(sockets);
      for (const Peer& peer : mesh_.peers) {
        if (!peer.left) sockets.push_back({peer.control.socket().fd(), POLLIN});
      }
      Poll(sockets, std::min(deadline, Clock::now() + kLongestWait));
    }
  }

  // Throws if one of those who have arrived has failed or died. One may also have begun its work,
  // and even finished it.
  void HearOthers() {
    for (int rank = 0; rank < job_.size; ++rank) {
      Peer& peer = mesh_.peers[rank];
      while (peer.control && !peer.left) {
        const std::optional<Message> message = peer.control.Receive();
        if (peer.control.ended()) Fail<RunError>("{} died before the job started", Name(rank));
        if (!message) break;
        if (const auto* failure = std::get_if<Failure>(&*message)) {
          Fail<RunError>("{}", failure->message);
        }
        peer.left = std::holds_alternative<Goodbye>(*message);
      }
    }
  }

  void Seat(Acceptor::Caller caller) {
    const auto* hello = std::get_if<Hello>(&caller.first);
    const auto* link = std::get_if<Link>(&caller.first);
    const std::string reason = hello != nullptr ? WhyRefused(*hello) : WhyRefused(*link);
    if (!reason.empty()) return mesh_.acceptor.Refuse(std::move(caller.channel), reason);
    caller.channel.Send(Admission{});
    if (hello != nullptr) {
      on_one_machine_ = on_one_machine_ && IsBesideChief(*hello, caller.channel);
      addresses_[hello->rank] = hello->address;
      mesh_.peers[hello->rank].control = std::move(caller.channel);
    } else {
      Peer& peer = mesh_.peers[link->rank];
      (link->purpose == Link::kControl ? peer.control : peer.data) = std::move(caller.channel);
    }
  }

  std::string WhyRefused(const Link& link) const {
    if (link.rendezvous_id.empty() || link.rendezvous_id != rendezvous_id_)
      return "it is of another job";
    if (link.callee != job_.rank || link.rank <= job_.rank || link.rank >= job_.size) {
      return fmt::format("this is {}, whom it does not mean", Name(job_.rank));
    }
    const Peer& peer = mesh_.peers[link.rank];
    const Channel& channel = link.purpose == Link::kControl ? peer.control : peer.data;
    return channel ? "it is already connected" : "";
  }

  std::string WhyRefused(const Hello& hello) const {
    if (job_.rank != 0) return fmt::format("this is {}, not the chief", Name(job_.rank));
    if (hello.job_id != job_.id) {
      return fmt::format("it is of the job '{}', and this is '{}'", hello.job_id, job_.id);
    }
    if (hello.size != job_.size || hello.ps_tasks != job_.ps_tasks) {
      return fmt::format("it expects {} processes with {} ps tasks, but the job has {} with {}",
                         hello.size, hello.ps_tasks, job_.size, job_.ps_tasks);
    }
    if (hello.rank >= job_.size) return fmt::format("the job has no rank {}", hello.rank);
    if (hello.rank == 0 || mesh_.peers[hello.rank].control) {
      return fmt::format("the job already has a {}", Name(static_cast<int>(hello.rank)));
    }
    try {
      Address::Parse(hello.address);
    } catch (const InputError&) {
      return "it gave no address";
    }
    return "";
  }

  const JobOptions& job_;
  const Address chief_;
  // Other machines know the chief's name by an address that this one cannot tell, so it has to
  // listen on all.
  const bool everywhere_;
  Mesh mesh_;
  std::vector<std::string> addresses_;
  std::string rendezvous_id_;
  // Only the chief knows.
  bool on_one_machine_ = true;
};

}  // namespace

Mesh Rendezvous(const JobOptions& job, Descriptor listener) {
  if (job.rank == 0 && !listener) {
    AwaitName(Address::Parse(job.chief).host, Clock::now() + Seconds(job.timeout_seconds));
  }
  return RendezvousState(job).Hold(std::move(listener));
}

std::string NameOf(const JobOptions& job, int rank) {
  const int workers = job.size - job.ps_tasks;
  return rank < workers ? fmt::format("worker {}", rank) : fmt::format("ps {}", rank - workers);
}

}  // namespace gr::net
