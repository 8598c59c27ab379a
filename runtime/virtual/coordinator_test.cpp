#include "runtime/virtual/coordinator.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>

#include <deque>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "runtime/virtual/rank/connection.hpp"
#include "runtime/virtual/system.hpp"

namespace ranktape {
namespace {

using ordering::Connection;
using ordering::Disconnected;
using testing::HasSubstr;
using testing::ThrowsMessage;

class CoordinatorTest : public testing::Test {
 protected:
  // A connection lives as long as its process.
  Connection& connect() {
    static auto* const connections = new std::deque<Connection>;
    return connections->emplace_back(socket_);
  }

  const std::string socket_ = testing::TempDir() + "coordinator-" + std::to_string(getpid());
  std::optional<Coordinator> coordinator_{std::in_place, socket_, Schedule{}};
};

TEST_F(CoordinatorTest, KeysDifferBetweenProcessesThatLookAlike) {
  EXPECT_NE(connect().ask(protocol::NewKey{}).get().key,
            connect().ask(protocol::NewKey{}).get().key);
}

TEST_F(CoordinatorTest, AnswersMoreQuestionsThanASocketHolds) {
  Connection& connection = connect();
  std::vector<Connection::Reply> replies(20000);
  for (Connection::Reply& reply : replies) reply = connection.ask(protocol::Peek{});
  for (Connection::Reply& reply : replies) ASSERT_EQ(reply.get().result, Result::success);
}

TEST_F(CoordinatorTest, ItsEndFailsAWaitingRankWithTheCause) {
  protocol::Submit lonely_init;
  encode_event({.body = CommCreate{.comm = 1, .size = 2}}, 0, lonely_init.event);
  const auto reply = connect().ask(lonely_init).share();
  coordinator_.reset();
  EXPECT_THAT([&] { reply.get(); },
              ThrowsMessage<Disconnected>(HasSubstr("`ranktape sim` has ended")));
  EXPECT_THROW(connect(), Disconnected);
}

TEST_F(CoordinatorTest, DropsAProcessThatTalksNonsenseAndServesTheRest) {
  const Descriptor stranger = connect_to(socket_);
  receive_descriptor(stranger);
  ASSERT_EQ(send(stranger.get(), "\1\0\0\0\x7f", 5, 0), 5);
  char byte = 0;
  EXPECT_EQ(recv(stranger.get(), &byte, 1, 0), 0);
  EXPECT_EQ(connect().ask(protocol::Peek{}).get().result, Result::success);
}

TEST(Coordinator, NamesASocketThatItCannotUse) {
  EXPECT_THAT([] { Coordinator("/no/such/folder/socket", {}); },
              ThrowsMessage<std::system_error>(HasSubstr("/no/such/folder/socket")));
  EXPECT_THROW(Coordinator(std::string(200, 'x'), {}), std::system_error);
}

}  // namespace
}  // namespace ranktape
