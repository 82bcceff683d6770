#include "graphrun/runtime/compiler/round.h"

#include <string>

namespace gr {
namespace {

// Both ops are made with their types, which do not follow from this worker's inputs.
std::vector<TensorType> OwnTypes(const OpContext& c) { return c.node().types; }

const OpDef kExchange{.name = "Exchange",
                      .summary = "(sent...) -> what the other workers send",
                      .min_inputs = 0,
                      .max_inputs = kAnyCount,
                      .attrs = {{"number", int64_t{0}},
                                {"kind", int64_t{0}},
                                {"sends", Ints()},
                                {"receives", Ints()},
                                {"tells", Ints()},
                                {"hears", Ints()},
                                {"group", Ints()}},
                      .infer = OwnTypes,
                      .flops = [](const OpContext&) { return 0.0; },
                      .impure = true};

// It counts as a write, so that it comes after the commit even on a worker that writes nothing.
const OpDef kLateExchange = [] {
  OpDef op = kExchange;
  op.writes = [](const OpContext&) { return std::vector<int>(); };
  return op;
}();

const OpDef kAcross{.name = "Across",
                    .summary = "(sent) -> what all replicas send to this one",
                    .attrs = {{"sent_pieces", int64_t{0}}, {"received_pieces", int64_t{0}}},
                    .infer = OwnTypes,
                    .impure = true};

Ints Flattened(const std::vector<Round::Link>& links) {
  Ints flat;
  for (const Round::Link& link : links) {
    flat.insert(flat.end(), {link.own_memory, link.peer, link.peer_memory, link.pieces});
  }
  return flat;
}

std::vector<int> Narrowed(const Ints& numbers) { return {numbers.begin(), numbers.end()}; }

template <typename TypeOf>
std::vector<Round::Link> LinksOf(const Ints& numbers, const TypeOf& type_of) {
  const std::vector<int> flat = Narrowed(numbers);
  std::vector<Round::Link> links;
  for (size_t i = 0; i < flat.size(); i += 4) {
    const TensorType& type = type_of(static_cast<int>(links.size()));
    links.push_back(
        {flat[i], flat[i + 1], flat[i + 2], flat[i + 3], type.dtype, type.shape.elements()});
  }
  return links;
}

}  // namespace

Round::Message Round::MessageOf(const std::vector<Link>& links, int value, int member) const {
  const Link& link = links[value];
  Range part = {0, link.elements};
  if (link.pieces > 0) {
    const Range pieces = EvenPiece(link.pieces, group.size, member % group.size);
    part = EvenPieces(link.elements, link.pieces, pieces);
  }
  return {value, link.peer == kGroup ? group.Worker(member) : link.peer,
          part.first * SizeOf(link.dtype), part.count * SizeOf(link.dtype)};
}

std::vector<std::pair<Round::Message, Round::Message>> Round::OwnShares() const {
  std::vector<std::pair<Message, Message>> shares;
  int received = 0;
  for (int sent = 0; sent < std::ssize(sends); ++sent) {
    if (sends[sent].peer != kGroup) continue;
    while (receives[received].peer != kGroup) ++received;
    shares.emplace_back(MessageOf(sends, sent, group.own),
                        MessageOf(receives, received++, group.own));
  }
  std::erase_if(shares, [](const auto& share) { return share.first.bytes == 0; });
  return shares;
}

Node ExchangeNode(const Round& round, std::vector<TensorType> types) {
  const Round::Group& group = round.group;
  return {.name = "$round_" + std::to_string(round.number),
          .op = round.kind == Round::Kind::kLate ? &kLateExchange : &kExchange,
          .attrs = {{"number", int64_t{round.number}},
                    {"kind", static_cast<int64_t>(round.kind)},
                    {"sends", Flattened(round.sends)},
                    {"receives", Flattened(round.receives)},
                    {"tells", Ints(round.tells.begin(), round.tells.end())},
                    {"hears", Ints(round.hears.begin(), round.hears.end())},
                    {"group", Ints{group.size, group.first, group.step, group.own}}},
          .device = 0,
          .types = std::move(types)};
}

bool IsExchange(const Node& node) { return node.op == &kExchange || node.op == &kLateExchange; }

Round RoundOf(const OpContext& exchange) {
  const Attrs& attrs = exchange.attrs();
  const std::vector<int> group = Narrowed(attrs.GetInts("group"));
  return {static_cast<int>(attrs.GetInt("number")),
          static_cast<Round::Kind>(attrs.GetInt("kind")),
          LinksOf(attrs.GetInts("sends"), [&](int i) { return exchange.input(i); }),
          LinksOf(attrs.GetInts("receives"), [&](int i) { return exchange.output(i); }),
          Narrowed(attrs.GetInts("tells")),
          Narrowed(attrs.GetInts("hears")),
          {group[0], group[1], group[2], group[3]}};
}

Node AcrossNode(Node like, int sent_pieces, int received_pieces, int64_t elements) {
  like.op = &kAcross;
  like.attrs = {{"sent_pieces", int64_t{sent_pieces}},
                {"received_pieces", int64_t{received_pieces}}};
  like.types[0].shape = {elements};
  return like;
}

bool IsAcross(const Node& node) { return node.op == &kAcross; }

}  // namespace gr
