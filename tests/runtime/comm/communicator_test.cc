// The communicators, with a thread for each worker.
#include <gmock/gmock.h>
#include <sys/socket.h>

#include <algorithm>
#include <future>
#include <thread>

#include "graphrun/base/messages.h"
#include "graphrun/runtime/cpu/backend.h"
#include "graphrun/runtime/session.h"
#include "tests/runtime/comm/tcp_job.h"
#include "tests/support/errors.h"

namespace gr::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Send = Communicator::Send;
using Receive = Communicator::Receive;

class EachKind : public Tcp, public ::testing::WithParamInterface<const char*> {
 protected:
  std::vector<std::string> Run(int size, const Work& work) const {
    auto local = InProcessCommunicators(size);
    std::vector<std::future<std::string>> threads(size);
    for (int rank = 0; rank < size; ++rank) {
      JobOptions job = Job(rank, size);
      job.encrypt = GetParam() == std::string("encrypted");
      threads[rank] = GetParam() == std::string("threads")
                          ? Start([&, rank] { return std::move(local[rank]); }, work)
                          : Join(job, work);
    }
    std::vector<std::string> errors(size);
    for (int rank = 0; rank < size; ++rank) errors[rank] = threads[rank].get();
    return errors;
  }
};

INSTANTIATE_TEST_SUITE_P(Communicator, EachKind,
                         ::testing::Values("threads", "sockets", "encrypted"),
                         [](const auto& info) { return info.param; });

TEST_P(EachKind, ExchangesMoreThanTheSocketsHoldInAllDirectionsAtOnce) {
  constexpr size_t kBytes = 12 << 20;
  const auto errors = Run(3, [&](Communicator& workers) {
    const int rank = workers.rank();
    const int next = (rank + 1) % 3;
    const int last = (rank + 2) % 3;
    std::string own(kBytes, static_cast<char>('a' + rank));
    own.back() = '!';
    std::string from_next(kBytes, ' ');
    std::string from_last(kBytes, ' ');
    int number = -1;
    workers.Exchange(std::vector<Send>{{next, own.data(), kBytes},
                                       {last, own.data(), kBytes},
                                       {next, nullptr, 0},
                                       {next, &rank, sizeof rank}},
                     std::vector<Receive>{{last, from_last.data(), kBytes},
                                          {last, &number, sizeof number},
                                          {next, from_next.data(), kBytes}});
    EXPECT_TRUE(from_next == std::string(kBytes - 1, 'a' + next) + '!');
    EXPECT_TRUE(from_last == std::string(kBytes - 1, 'a' + last) + '!');
    EXPECT_EQ(number, last);
    EXPECT_EQ(workers.bytes_sent(), 2 * kBytes + sizeof rank);
  });
  EXPECT_THAT(errors, Each(""));
}

TEST_P(EachKind, BroadcastsGathersAndCompares) {
  const auto errors = Run(3, [](Communicator& workers) {
    const int rank = workers.rank();
    EXPECT_EQ(Broadcast(workers, std::to_string(rank), 1), "1");
    EXPECT_THAT(AllGather(workers, std::string(rank, 'x')), ElementsAre("", "x", "xx"));
    EXPECT_EQ(Differences(workers, {{"seed", "7"}, {"empty", ""}}), "");
    NamedValues values = {{"seed", "7"}, {"weights", rank == 2 ? "998" : "1000"}};
    if (rank == 2) values.emplace_back("rate", "0.1");
    EXPECT_EQ(Differences(workers, values),
              "weights is 1000 on worker 0 but 998 on worker 2; "
              "rate is absent on worker 0 but 0.1 on worker 2");
    EXPECT_EQ(Differences(workers, {{"name", std::string("\xff\0", rank == 1 ? 2 : 1)}}),
              "name is \xff on worker 0 but \xff\\0 on worker 1");
  });
  EXPECT_THAT(errors, Each(""));
}

TEST_P(EachKind, AbortEndsReceivesAndSendsWithItsCause) {
  const auto errors = Run(3, [](Communicator& workers) {
    const std::string large(workers.rank() == 0 ? 64 << 20 : 0, 'x');
    if (workers.rank() == 0) SendString(workers, 2, large);
    if (workers.rank() == 2) {
      uint64_t length = 0;
      workers.Exchange({}, std::vector<Receive>{{0, &length, sizeof length}});
      workers.Abort("no such row");
    }
    Barrier(workers);
  });
  EXPECT_THAT(errors, Each("worker 2 failed: no such row"));
}

TEST_P(EachKind, AWorkerMayLeaveUnlessItIsNeeded) {
  const auto pair_goes_on = [](Communicator& workers) {
    if (workers.rank() == 0) return SendString(workers, 1, "last words");
    if (workers.rank() == 1) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      SendString(workers, 2, ReceiveString(workers, 0));
    } else {
      EXPECT_EQ(ReceiveString(workers, 1), "last words");
    }
  };
  EXPECT_THAT(Run(3, pair_goes_on), Each(""));

  // Sending to one that has gone must not raise SIGPIPE.
  const auto sends_on = [](Communicator& workers) {
    while (workers.rank() == 0) SendString(workers, 1, "anybody?");
  };
  EXPECT_THAT(Run(2, sends_on), ElementsAre("worker 1 left the job while worker 0 needed it", ""));
}

TEST_P(EachKind, WorkersOutOfStepGetAnError) {
  for (const size_t expected : {4, 16}) {
    const auto errors = Run(2, [&](Communicator& workers) {
      char bytes[16] = {};
      if (workers.rank() == 0) workers.Exchange(std::vector<Send>{{1, bytes, 8}}, {});
      if (workers.rank() == 1) workers.Exchange({}, std::vector<Receive>{{0, bytes, expected}});
      Barrier(workers);
    });
    EXPECT_THAT(errors,
                Each(fmt::format("worker 0 is out of step with worker 1: it sent 8 bytes, not {}",
                                 expected)));
  }
  EXPECT_THAT(Run(2, [](Communicator& workers) { ReceiveString(workers, 1 - workers.rank()); }),
              Each(HasSubstr("each waits for")));
}

TEST_P(EachKind, AServerAnswersWhoeverAsks) {
  const auto errors = Run(3, [](Communicator& workers) {
    if (workers.rank() == 2) {
      for (const int expected : {1, 0}) {
        const int peer = workers.AwaitAny(std::vector{0, 1});
        EXPECT_EQ(peer, expected);
        SendString(workers, peer, ReceiveString(workers, peer) + "!");
      }
      return;
    }
    // Worker 0 asks only after worker 1 has had its answer.
    if (workers.rank() == 0) ReceiveString(workers, 1);
    SendString(workers, 2, "pull");
    EXPECT_EQ(ReceiveString(workers, 2), "pull!");
    if (workers.rank() == 1) SendString(workers, 0, "go");
    EXPECT_TRUE(Refuses([&] { SendString(workers, 3, "x"); }, {"cannot exchange with worker 3"}));
    // The server is still listening to this worker.
    if (workers.rank() == 1) ReceiveString(workers, 0);
    if (workers.rank() == 0) SendString(workers, 1, "done");
  });
  EXPECT_THAT(errors, Each(""));
}

TEST_P(EachKind, WorkersShareOutTheCoresAndGpus) {
  const auto errors = Run(2, [](Communicator& workers) {
    const SessionOptions halves = ShareMachine(workers, {.devices = "gpu:0-4"});
    EXPECT_EQ(halves.devices, workers.rank() == 0 ? "gpu:0,1" : "gpu:2,3");
    EXPECT_EQ(halves.threads, std::max(AvailableCores() / 2, 1));
    const SessionOptions given = ShareMachine(workers, {.devices = "cpu:0-1", .threads = 5});
    EXPECT_EQ(given.devices, "cpu:0-1");
    EXPECT_EQ(given.threads, 5);
    EXPECT_EQ(ShareMachine(workers, {.devices = "gpu:3"}).devices, "gpu:3");
    const std::string own = workers.rank() == 0 ? "gpu:0-1" : "gpu:2-3";
    EXPECT_EQ(ShareMachine(workers, {.devices = own}).devices, own);
  });
  EXPECT_THAT(errors, Each(""));
}

TEST(ShareMachine, GivesTheWorkersOfASessionEquallyManyGpus) {
  // The first two share four GPUs, and the last has three to itself.
  const std::string seen[] = {"gpu:0-3", "gpu:0-3", "gpu:4-6"};
  std::vector<std::future<std::string>> devices;
  for (const std::shared_ptr<Communicator>& workers : InProcessCommunicators(3)) {
    devices.push_back(std::async(std::launch::async, [&seen, workers] {
      return ShareMachine(*workers, {.devices = seen[workers->rank()], .communicator = workers})
          .devices;
    }));
  }
  EXPECT_EQ(devices[0].get(), "gpu:0,1");
  EXPECT_EQ(devices[1].get(), "gpu:2,3");
  EXPECT_EQ(devices[2].get(), "gpu:4,5");
}

TEST_F(Tcp, SlowIsNotDead) {
  JobOptions chief = Job(0, 2);
  chief.timeout_seconds = 2;
  auto slow = Join(Job(1, 2), [](Communicator& workers) {
    std::this_thread::sleep_for(std::chrono::seconds(3));
    Barrier(workers);
  });
  EXPECT_EQ(Join(chief).get(), "");
  EXPECT_EQ(slow.get(), "");
}

TEST_F(Tcp, NamesThoseWhoNeverArrive) {
  JobOptions chief = Job(0, 4);
  JobOptions worker = Job(1, 4);
  chief.timeout_seconds = 2;
  chief.ps_tasks = worker.ps_tasks = 1;
  auto waiting = Join(worker);
  const std::string message = Join(chief).get();
  EXPECT_EQ(message, "worker 2, ps 0 did not arrive at " + port_.address() + " within 2 s");
  EXPECT_EQ(waiting.get(), message);

  worker.timeout_seconds = 0.2;
  EXPECT_THAT(Join(worker).get(), HasSubstr("worker 0 could not be reached at " + port_.address()));
}

TEST_F(Tcp, NamesOneThatDiesOrFreezesWhileTheOthersArrive) {
  const net::Hello hello = {"", 2, 3, 0, "127.0.0.1:1"};
  auto chief = Join(Job(0, 3));
  Call(hello);
  EXPECT_EQ(chief.get(), "worker 2 died before the job started");

  JobOptions impatient = Job(0, 3);
  impatient.timeout_seconds = 2;
  auto worker = Join(Job(1, 3));
  chief = Join(impatient);
  const net::Channel frozen = Call(hello);
  EXPECT_THAT(chief.get(), HasSubstr("worker 2 arrived, but did not connect"));
  EXPECT_THAT(worker.get(), HasSubstr("worker 2 arrived, but did not connect"));
}

TEST_F(Tcp, StraysNeitherStopNorStallAJob) {
  const ReservedPort workers_port;
  std::vector<net::Descriptor> strays;
  const auto pester = [&](const ReservedPort& port) {
    const std::string hello = net::Encode(net::Hello{"", 1, 3, 0, "127.0.0.1:1"});
    for (const std::string& bytes :
         {std::string("GET / HTTP/1.1\r\n\r\n"), std::string(5000, '\0'), hello,
          hello.substr(0, 20),
          // The starts of a TLS record and of a huge ClientHello.
          std::string("\x16\x03\x01\x3f\xff"),
          std::string("\x16\x03\x01\x00\x04\x01\xff\xff\xff", 9),
          hello.substr(0, 6) + "\xff\xff\xff\xff", net::Encode(net::Failure{"forged"}),
          net::Encode(net::Link{"guess!", 2, net::Link::kData})}) {
      strays.push_back(port.Call(bytes));
      port.Call(bytes);
    }
    for (int idle = 0; idle < 140; ++idle) strays.push_back(port.Call());
  };
  std::promise<void> started;
  std::promise<void> pestered;
  auto chief = Join(Job(0, 3), [&](Communicator& workers) {
    started.set_value();
    pestered.get_future().wait();
    Barrier(workers);
  });
  pester(port_);
  JobOptions second = Job(1, 3);
  second.port = std::stoi(workers_port.port());
  auto worker = Join(second);
  pester(workers_port);

  JobOptions stranger = Job(2, 3);
  stranger.token = "secreT";
  EXPECT_THAT(Join(stranger).get(), HasSubstr("worker 2 was refused at " + port_.address() +
                                              ": it has another job's token"));
  JobOptions neighbour = Job(2, 3);
  neighbour.id = "77.0";
  EXPECT_THAT(Join(neighbour).get(), HasSubstr("it is of the job '77.0'"));
  EXPECT_THAT(Join(Job(2, 4)).get(), HasSubstr("it expects 4 processes"));
  EXPECT_THAT(Join(Job(1, 3)).get(), HasSubstr("the job already has a worker 1"));

  auto last = Join(Job(2, 3));
  started.get_future().wait();
  pester(port_);
  EXPECT_THAT(Join(Job(2, 3)).get(), HasSubstr("the job has already started"));
  pestered.set_value();
  EXPECT_EQ(chief.get(), "");
  EXPECT_EQ(worker.get(), "");
  EXPECT_EQ(last.get(), "");
}

TEST_F(Tcp, SaysWhenSomethingElseHasThePort) {
  const net::Descriptor server = net::Listen(net::Address::Parse(port_.address()));
  EXPECT_THAT(Join(Job(0, 2)).get(), HasSubstr("worker 0: cannot listen at " + port_.address()));

  auto worker = Join(Job(1, 2));
  const net::Descriptor caller = AwaitCaller(server);
  const std::string answer = "HTTP/1.1 400 Bad Request\r\n\r\n";
  send(caller.fd(), answer.data(), answer.size(), 0);
  EXPECT_THAT(worker.get(), HasSubstr("at " + port_.address() + " is no worker of this job"));

  worker = Join(Job(1, 2));
  const net::Descriptor second = AwaitCaller(server);
  net::Tls later_release(second.fd(), net::Tls::Role::kCallee, "secret");
  std::string message = net::Encode(net::Goodbye{});
  message[4] = 9;
  EXPECT_TRUE(Eventually([&] {
    later_release.Write(std::exchange(message, ""));
    const std::string bytes = later_release.TakeOutput();
    send(second.fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    return worker.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }));
  EXPECT_THAT(worker.get(), HasSubstr("speaks version 9 of graphrun's protocol, not 5"));
}

TEST_F(Tcp, RefusesAWorkerOfAnotherProtocolVersion) {
  JobOptions impatient = Job(0, 2);
  impatient.timeout_seconds = 2;
  auto chief = Join(impatient);
  const net::Descriptor socket = port_.Call();
  net::Tls earlier_release(socket.fd(), net::Tls::Role::kCaller, "secret");
  // The header of a Hello in version 2.
  earlier_release.Write(std::string("GRUN\2\0\0\0\x18\0\0\0", 12));
  std::string answer;
  EXPECT_TRUE(Eventually([&] {
    char block[256];
    answer.append(block, earlier_release.Read(block));
    const std::string bytes = earlier_release.TakeOutput();
    send(socket.fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    return earlier_release.state() != net::Tls::State::kOpen;
  }));
  const std::string reason = "it speaks version 2 of graphrun's protocol, not 5";
  std::string_view bytes = answer;
  EXPECT_TRUE(net::Decode(bytes) == net::Message(net::Refusal{reason}));
  EXPECT_THAT(chief.get(), HasSubstr("a caller was refused: " + reason));
}

TEST(JoinJob, RefusesImpossibleOptions) {
  EXPECT_EQ(JoinJob({})->size(), 1);
  EXPECT_TRUE(Refuses([] { JoinJob({.rank = 2, .size = 2}); }, {"no rank 2"}));
  EXPECT_TRUE(Refuses([] { JoinJob({.size = 2, .ps_tasks = 2}); }, {"2 ps tasks"}));
  EXPECT_TRUE(Refuses([] { JoinJob({.timeout_seconds = 0}); }, {"timeout"}));
  for (const char* chief : {"", "host", "host:0", "host:65536", "::1:7000", ":7000", "a:7x"}) {
    EXPECT_TRUE(Refuses([&] { JoinJob({.size = 2, .chief = chief}); }, {"host:7000"})) << chief;
  }
}

}  // namespace
}  // namespace gr::testing
