#include "frontend/host_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <future>
#include <list>
#include <memory>
#include <thread>

#include "base/error.h"
#include "support/property.h"

namespace tenon {
namespace {

// 100 for input and 300 for work, of which open claims count for at most 150.
constexpr uint64_t kTotal = 400;

std::unique_ptr<WorkLease> holding(HostPool& pool, Charge charge) {
  auto lease = std::make_unique<WorkLease>(pool);
  lease->keep(charge, "");
  return lease;
}

std::unique_ptr<WorkLease> queued(HostPool& pool, uint64_t bytes, std::vector<uint64_t>& woken) {
  auto lease = std::make_unique<WorkLease>(pool);
  EXPECT_THROW(lease->keep({bytes}, ""), PoolIsBusy);
  lease->wait([&woken, bytes] { woken.push_back(bytes); });
  return lease;
}

TEST(HostPool, InputHasItsOwnRoomAndNeverWaits) {
  HostPool pool(kTotal);
  const auto work = holding(pool, {300});
  InputLease first(pool);
  {
    InputLease second(pool);
    EXPECT_TRUE(first.resize(60));
    EXPECT_FALSE(second.resize(41));
    EXPECT_TRUE(second.resize(40));
    EXPECT_EQ(pool.usage().used, kTotal);
  }
  EXPECT_TRUE(first.resize(100));
}

TEST(HostPool, WhatCouldNeverFitIsRefusedByName) {
  HostPool pool(kTotal);
  WorkLease lease(pool);
  lease.add(200, "prompt");
  EXPECT_THROW(lease.borrow(101, "prompt"), RequestError);
  try {
    lease.keep({.firm = 151, .open = 1000}, "n");
    FAIL();
  } catch (const RequestError& error) {
    EXPECT_EQ(error.field(), "n");
  }
}

TEST(HostPool, BorrowedBytesAreReusedAndKeepingGivesThemBack) {
  HostPool pool(kTotal);
  WorkLease lease(pool);
  lease.add(100, "");
  lease.borrow(200, "");
  lease.borrow(200, "");
  EXPECT_EQ(pool.usage().used, 300);
  lease.keep({10}, "");
  EXPECT_EQ(pool.usage().used, 10);
}

TEST(HostPool, RequestsPassALargeOneAsLongAsTheyLeaveItRoom) {
  HostPool pool(kTotal);
  std::vector<uint64_t> woken;
  auto running = holding(pool, {200});
  auto large = queued(pool, 250, woken);
  const auto small = holding(pool, {40});
  const auto medium = queued(pool, 20, woken);
  EXPECT_EQ(pool.usage().waiting, 2);
  running.reset();
  EXPECT_EQ(woken, (std::vector<uint64_t>{250}));
  large.reset();
  EXPECT_EQ(woken, (std::vector<uint64_t>{250, 20}));
}

TEST(HostPool, OnlySoManyTinyRequestsPassOneThatWantsEverything) {
  HostPool pool(kTotal);
  std::vector<uint64_t> woken;
  auto running = holding(pool, {200});
  const auto large = queued(pool, 300, woken);
  for (int i = 0; i < 64; ++i) holding(pool, {4});
  const auto late = queued(pool, 4, woken);
  running.reset();
  EXPECT_EQ(woken, (std::vector<uint64_t>{300}));
}

TEST(HostPool, PreparingPassesTheQueue) {
  HostPool pool(kTotal);
  std::vector<uint64_t> woken;
  const auto running = holding(pool, {200});
  const auto large = queued(pool, 250, woken);
  WorkLease lease(pool);
  lease.add(100, "");
  EXPECT_THROW(lease.add(1, ""), PoolIsBusy);
}

TEST(HostPool, OpenClaimsShareOneCapacityAndTheLaterWaits) {
  using enum WorkLease::Draw;
  HostPool pool(kTotal);
  auto first = holding(pool, {.firm = 10, .open = 100});
  const auto second = holding(pool, {.firm = 10, .open = 200});
  EXPECT_EQ(pool.usage().used, 170);
  int wakes = 0;
  const auto wake = [&] { ++wakes; };
  EXPECT_EQ(first->draw(5, wake), kDone);
  EXPECT_EQ(second->draw(75, wake), kDone);
  EXPECT_EQ(second->draw(1, wake), kLater);
  EXPECT_EQ(first->draw(70, wake), kDone);
  first.reset();
  EXPECT_EQ(wakes, 1);
  EXPECT_EQ(second->draw(75, wake), kDone);
  EXPECT_EQ(second->draw(1, wake), kNever);
}

TEST(HostPool, OnlyTheFirstAndThoseWithRoomToDoubleAreWoken) {
  using enum WorkLease::Draw;
  HostPool pool(kTotal);
  std::vector<std::unique_ptr<WorkLease>> leases;
  for (const uint64_t bytes : {10, 25, 25, 25}) {
    leases.push_back(holding(pool, {.firm = 1, .open = 1000}));
    EXPECT_EQ(leases.back()->draw(bytes, [] {}), kDone);
  }
  for (const int index : {1, 2, 3}) EXPECT_EQ(leases[index]->draw(1, [] {}), kLater);
  // Its reply is still unread.
  leases[0]->end_drawing();
  EXPECT_FALSE(leases[1]->waits_to_draw());
  EXPECT_TRUE(leases[2]->waits_to_draw());
  EXPECT_EQ(leases[1]->draw(70, [] {}), kLater);
  leases[0].reset();
  EXPECT_FALSE(leases[1]->waits_to_draw());
  EXPECT_TRUE(leases[3]->waits_to_draw());
}

TEST(HostPool, AnOpenClaimThatWaitedNeedsNoMoreThanOneThatDidNot) {
  HostPool pool(kTotal);
  const auto chat = holding(pool, {.firm = 10, .open = 1000});
  auto other = holding(pool, {140});
  WorkLease lease(pool);
  EXPECT_THROW(lease.keep({.firm = 10, .open = 1000}, ""), PoolIsBusy);
  lease.wait([] {});
  other.reset();
  EXPECT_FALSE(lease.waiting());
  lease.keep({.firm = 10, .open = 1000}, "");
  EXPECT_EQ(pool.usage().used, 170);
}

// A request as the server drives it.
struct Client {
  Client(HostPool& pool, uint64_t preparing, Charge kept) : scratch(preparing), charge(kept), lease(pool) {}

  void attempt(const std::function<void()>& wake) {
    try {
      lease.add(scratch / 2, "");
      lease.borrow(scratch - scratch / 2, "");
      lease.keep(charge, "");
      running = true;
    } catch (const PoolIsBusy&) {
      lease.wait(wake);
    }
  }

  uint64_t scratch;
  Charge charge;
  WorkLease lease;
  bool running = false;
  uint64_t drawn = 0;
};

TEST(HostPool, NeverLendsMoreThanItHasAndServesEveryone) {
  using testing::pick;
  testing::check_property(200, [] {
    HostPool pool(kTotal);
    std::list<Client> clients;
    const auto any_client = [&] {
      return std::next(clients.begin(), pick(0, static_cast<int>(clients.size()) - 1));
    };
    const auto retry = [](Client& client) {
      if (!client.running && !client.lease.waiting()) client.attempt([] {});
    };
    for (int step = 0; step < 60; ++step) {
      const int action = clients.empty() ? 0 : pick(0, 5);
      if (action <= 1) {
        const auto firm = static_cast<uint64_t>(pick(1, 150));
        const auto open = static_cast<uint64_t>(std::max(0, pick(-400, 400)));
        retry(clients.emplace_back(pool, pick(0, 300), Charge{firm, open}));
      } else if (action == 2) {
        clients.erase(any_client());
      } else if (Client& client = *any_client(); !client.running) {
        retry(client);
      } else if (const auto bytes = std::min<uint64_t>(40, client.charge.open - client.drawn);
                 client.lease.draw(bytes, [] {}) == WorkLease::Draw::kDone) {
        client.drawn += bytes;
      }
      uint64_t real = 0;
      for (const Client& client : clients) real += client.running ? client.charge.firm + client.drawn : 0;
      RC_ASSERT(real <= pool.usage().used);
      RC_ASSERT(pool.usage().used <= pool.work_capacity());
    }
    // A request starts again at most once for each thing that it asks for.
    for (size_t rounds = 4 * clients.size(); !clients.empty(); --rounds) {
      RC_ASSERT(rounds > 0U);
      clients.remove_if([](const Client& client) { return client.running; });
      std::ranges::for_each(clients, retry);
    }
    RC_ASSERT(pool.usage().used == 0U);
  });
}

TEST(HostPool, ThreadsAreWokenAndStayWithinIt) {
  HostPool pool(kTotal);
  std::atomic<uint64_t> held = 0;
  const auto work = [&](uint64_t bytes) {
    for (int i = 0; i < 300; ++i) {
      Client client(pool, 300 - bytes, {bytes});
      while (!client.running) {
        const auto woken = std::make_shared<std::promise<void>>();
        const std::future<void> turn = woken->get_future();
        client.attempt([woken] { woken->set_value(); });
        if (!client.running) turn.wait();
      }
      EXPECT_LE(held += bytes, pool.work_capacity());
      std::this_thread::yield();
      held -= bytes;
    }
  };
  {
    std::vector<std::jthread> threads;
    for (uint64_t bytes = 50; bytes <= 250; bytes += 50) threads.emplace_back(work, bytes);
  }
  EXPECT_EQ(pool.usage().used, 0);
}

}  // namespace
}  // namespace tenon
