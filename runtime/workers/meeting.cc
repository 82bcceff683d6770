#include "graphrun/runtime/workers/meeting.h"

#include <algorithm>
#include <cmath>

#include "graphrun/graph/messages.h"

namespace gr::net {
namespace {

// Lets the chief's verdict, which names the missing, come before a worker gives up by itself.
constexpr auto kChiefsLead = std::chrono::seconds(1);
// Of the timeout, for making the connections. Those who have all of theirs already count silence,
// and should hear first whom the others are waiting for.
constexpr double kShareForLinks = 0.75;

bool IsElsewhere(const Peer& peer) {
  if (!peer.control) return false;
  const std::string host = RemoteAddress(peer.control.socket()).host;
  return !IsLoopback(host) && host != LocalAddress(peer.control.socket()).host;
}

// The address by which it reached the chief, unless that is loopback and another was used too.
std::string OwnHost(const std::vector<Peer>& peers) {
  for (const Peer& peer : peers) {
    if (!peer.control) continue;
    if (Address own = LocalAddress(peer.control.socket()); !IsLoopback(own.host)) return own.host;
  }
  return "127.0.0.1";
}

class Meeting {
 public:
  explicit Meeting(const JobOptions& job)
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
    if (job_.rank != 0) mesh_.door = Door();
    mesh_.host = OwnHost(mesh_.peers);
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
    mesh_.door = Door(std::move(listener), job_.token);
    const Clock::time_point deadline = Clock::now() + Seconds(job_.timeout_seconds);
    const std::string missing =
        AdmitUntil(deadline, [](const Peer& peer) { return !!peer.control; });
    if (!missing.empty()) {
      const std::string& refusal = mesh_.door.last_refusal();
      Fail<RunError>("{} did not arrive at {} within {} s{}", missing, job_.chief,
                     job_.timeout_seconds,
                     refusal.empty() ? "" : "; a caller was refused: " + refusal);
    }
    // One that died while it waited must not be handed to the others.
    HearOthers();
    mesh_.gloo = job_.always_gloo || std::ranges::any_of(mesh_.peers, IsElsewhere);
    const auto timeout_ms = static_cast<uint64_t>(std::ceil(job_.timeout_seconds * 1000));
    for (int rank = 1; rank < job_.size; ++rank) {
      mesh_.peers[rank].control.Send(Welcome{timeout_ms, mesh_.gloo, addresses_});
      mesh_.peers[rank].control.Flush(deadline + kChiefsLead);
    }
  }

  void Visit() {
    std::string cause;
    Line& line = mesh_.peers[0].control;
    line = Line(Connect(chief_, Clock::now() + Seconds(job_.timeout_seconds), cause));
    if (!line) {
      Fail<RunError>("worker 0 could not be reached at {} within {} s: {}", job_.chief,
                     job_.timeout_seconds, cause);
    }
    // The address by which it reached the chief, as its own name may lead nowhere.
    Address own = LocalAddress(line.socket());
    const Address chief = RemoteAddress(line.socket());
    Descriptor listener = ListenAt(own.host, job_.port);
    own.port = LocalAddress(listener).port;
    mesh_.door = Door(std::move(listener), job_.token);
    line.Send(Hello{job_.token, static_cast<uint32_t>(job_.rank), static_cast<uint32_t>(job_.size),
                    static_cast<uint32_t>(job_.ps_tasks), own.ToString()});

    Welcome welcome = AwaitWelcome(line);
    mesh_.timeout_seconds = static_cast<double>(welcome.timeout_ms) / 1000;
    mesh_.gloo = welcome.gloo != 0;
    addresses_ = std::move(welcome.addresses);
    addresses_[0] = chief.ToString();
  }

  Welcome AwaitWelcome(Line& line) const {
    const Clock::time_point deadline = Clock::now() + Seconds(job_.timeout_seconds) + kChiefsLead;
    std::optional<Message> answer;
    try {
      pollfd news = {line.socket().fd(), POLLIN};
      while (!answer && !line.ended() && Poll({&news, 1}, deadline)) answer = line.Receive();
    } catch (const InputError& error) {
      Fail<RunError>("what answers for worker 0 at {} speaks {}", job_.chief, error.what());
    }
    if (!answer && line.ended()) Fail<RunError>("worker 0 died before the job started");
    if (!answer) {
      Fail<RunError>("worker 0 at {} did not start the job within {} s", job_.chief,
                     job_.timeout_seconds);
    }
    if (const auto* refusal = std::get_if<Refusal>(&*answer)) {
      Fail<RunError>("{} was refused at {}: {}", Name(job_.rank), job_.chief, refusal->reason);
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

  void MakeLinks() {
    const Clock::time_point deadline =
        Clock::now() + Seconds(mesh_.timeout_seconds * kShareForLinks);
    for (int rank = 0; rank < job_.rank; ++rank) {
      Peer& peer = mesh_.peers[rank];
      if (rank > 0) peer.control = Call(rank, Link::kControl, deadline);
      peer.data = Call(rank, Link::kData, deadline).TakeSocket();
    }
    const std::string missing =
        AdmitUntil(deadline, [](const Peer& peer) { return peer.control && peer.data; });
    if (!missing.empty()) {
      Fail<RunError>("{} arrived, but did not connect to {} in time", missing, Name(job_.rank));
    }
  }

  Line Call(int rank, Link::Purpose purpose, Clock::time_point deadline) {
    Address address = Address::Parse(addresses_[rank]);
    // A worker that reached the chief over loopback is on the chief's machine.
    if (const Address chief = Address::Parse(addresses_[0]);
        IsLoopback(address.host) && !IsLoopback(chief.host)) {
      address.host = chief.host;
    }
    std::string cause;
    Line line(Connect(address, deadline, cause));
    if (!line) {
      // It may have gone because the job failed, and then its reason is the better one.
      HearOthers();
      Fail<RunError>("{} cannot be reached at {} from {}: {}", Name(rank), address.ToString(),
                     Name(job_.rank), cause);
    }
    line.Send(Link{job_.token, static_cast<uint32_t>(job_.rank), purpose});
    line.Flush(deadline);
    return line;
  }

  // Lets in the workers of higher rank until each is `complete`. Names those that are not.
  std::string AdmitUntil(Clock::time_point deadline, bool (*complete)(const Peer&)) {
    constexpr auto kLongestWait = std::chrono::milliseconds(500);
    constexpr size_t kMostNamed = 8;
    while (true) {
      for (Door::Caller& caller : mesh_.door.Admit()) Seat(std::move(caller));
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
      mesh_.door.Watch(sockets);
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

  void Seat(Door::Caller caller) {
    if (const auto* hello = std::get_if<Hello>(&caller.first)) {
      if (const std::string reason = WhyRefused(*hello); !reason.empty()) {
        return mesh_.door.Refuse(std::move(caller.line), reason);
      }
      mesh_.peers[hello->rank].control = std::move(caller.line);
      addresses_[hello->rank] = hello->address;
      return;
    }
    const auto& link = std::get<Link>(caller.first);
    if (link.rank <= job_.rank || link.rank >= job_.size) return;
    Peer& peer = mesh_.peers[link.rank];
    if (link.purpose == Link::kControl && !peer.control) {
      peer.control = std::move(caller.line);
    } else if (link.purpose == Link::kData && !peer.data) {
      peer.data = caller.line.TakeSocket();
    }
  }

  std::string WhyRefused(const Hello& hello) const {
    if (job_.rank != 0) return fmt::format("this is {}, not the chief", Name(job_.rank));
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
};

}  // namespace

Mesh Meet(const JobOptions& job, Descriptor listener) {
  return Meeting(job).Hold(std::move(listener));
}

std::string NameOf(const JobOptions& job, int rank) {
  const int workers = job.size - job.ps_tasks;
  return rank < workers ? fmt::format("worker {}", rank) : fmt::format("ps {}", rank - workers);
}

}  // namespace gr::net
