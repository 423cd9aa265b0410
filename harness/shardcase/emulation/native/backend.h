// A process group's backend for CUDA tensors, over gloo. As NCCL it takes what NCCL takes, which is
// both more and less than gloo does, and refuses the rest in the words of ProcessGroupNCCL.
#pragma once

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include <deque>

#include "transfer.h"

namespace emulated {

using Tensors = std::vector<Tensor>;
using Work = intrusive_ptr<c10d::Work>;
using c10d::ReduceOp;

class Backend final : public c10d::Backend {
 public:
  // Without `is_nccl`, it is gloo's own support for CUDA tensors.
  Backend(intrusive_ptr<c10d::Backend> gloo, intrusive_ptr<c10d::Store> store, bool is_nccl)
      : c10d::Backend(gloo->getRank(), gloo->getSize()),
        gloo_(std::move(gloo)),
        store_(std::move(store)),
        is_nccl_(is_nccl) {}

  const std::string getBackendName() const override { return is_nccl_ ? "nccl" : "gloo"; }
  bool supportsSplitting() const override { return true; }
  bool supportsCoalescing() const override { return is_nccl_; }
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return gloo_->getSequenceNumberForGroup(); }
  void setTimeout(std::chrono::milliseconds timeout) override { gloo_->setTimeout(timeout); }
  void eagerConnectSingleDevice(Device device) override { claim(device); }
  void shutdown() override { finish_last(); }

  void startCoalescing() override { batch_ = make_intrusive<Transfer>(); }
  Work endCoalescing() override { return std::exchange(batch_, {}); }

  Work broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    auto transfer = start(tensors);
    Tensors twins = {whole(*transfer, tensors[0])};
    transfer->add(gloo_->broadcast(twins, options));
    return started(transfer, tensors);
  }

  Work allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    auto transfer = start(tensors);
    for (const Tensor& each : tensors) {
      reduce_everywhere(*transfer, whole(*transfer, each), each.scalar_type(), options.reduceOp);
    }
    return started(transfer, tensors);
  }

  Work allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) override {
    return allreduce(tensors, options);
  }

  Work reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
    auto transfer = start(tensors);
    Tensors twins = {whole(*transfer, tensors[0])};
    if (rank_ != options.rootRank) twins[0] = twins[0].clone();  // gloo would write to it
    c10d::ReduceOptions plain = options;
    plain.reduceOp = prepared(*transfer, twins[0], tensors[0].scalar_type(), options.reduceOp);
    transfer->add(gloo_->reduce(twins, plain));
    return started(transfer, tensors);
  }

  Work allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                 const c10d::AllgatherOptions& options) override {
    auto transfer = start(inputs);
    TORCH_CHECK_VALUE(outputs[0].size() == size_, "invalid output tensor list: expected ", size_,
                      " tensors, but got ", outputs[0].size());
    Tensors own = {transfer->twin(inputs[0]).contiguous()};
    auto is_alike = [&](const Tensor& each) { return each.sizes() == outputs[0][0].sizes(); };
    if (std::all_of(outputs[0].begin(), outputs[0].end(), is_alike)) {
      std::vector<Tensors> buffers(1);
      for (const Tensor& each : outputs[0]) {
        transfer->deliver(buffers[0].emplace_back(at::empty_like(own[0])), each);
      }
      transfer->add(gloo_->allgather(buffers, own, options));
      return started(transfer, outputs[0]);
    }
    for (int root = 0; root < size_; root++) {
      Tensors buffer = {root == rank_ ? own[0] : own[0].new_empty(outputs[0][root].sizes())};
      transfer->add(gloo_->broadcast(buffer, {.rootRank = root}));
      transfer->deliver(buffer[0], outputs[0][root]);
    }
    return started(transfer, outputs[0]);
  }

  Work _allgather_base(Tensor& output, Tensor& input, const c10d::AllgatherOptions& options) override {
    Tensors outputs = {output}, inputs = {input};
    return allgather_into_tensor_coalesced(outputs, inputs, options);
  }

  Work allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                       const c10d::AllgatherOptions& options) override {
    auto transfer = start(inputs, outputs);
    for (size_t i = 0; i < inputs.size(); i++) {
      TORCH_CHECK_TYPE(inputs[i].dtype() == outputs[i].dtype(),
                       "output tensor must have the same type as input tensor");
      TORCH_CHECK_VALUE(inputs[i].numel() * size_ == outputs[i].numel(),
                        "output tensor size must be equal to world_size times input tensor size");
      if (inputs[i].numel() == 0) continue;
      Tensor to = whole(*transfer, outputs[i]).view(-1), from = whole(*transfer, inputs[i]).view(-1);
      transfer->add(gloo_->_allgather_base(to, from, options));
    }
    return started(transfer, outputs);
  }

  Work reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                      const c10d::ReduceScatterOptions& options) override {
    auto transfer = start(outputs);
    TORCH_CHECK_VALUE(inputs[0].size() == size_, "invalid input tensor list: expected ", size_,
                      " tensors, but got ", inputs[0].size());
    Tensor all = transfer->joined(inputs[0]);
    reduce_everywhere(*transfer, all, outputs[0].scalar_type(), options.reduceOp);
    transfer->deliver(all.split_with_sizes(counts_of(inputs[0]))[rank_], outputs[0]);
    return started(transfer, outputs);
  }

  Work _reduce_scatter_base(Tensor& output, Tensor& input,
                            const c10d::ReduceScatterOptions& options) override {
    Tensors outputs = {output}, inputs = {input};
    return reduce_scatter_tensor_coalesced(outputs, inputs, options);
  }

  Work reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                       const c10d::ReduceScatterOptions& options) override {
    auto transfer = start(inputs, outputs);
    for (size_t i = 0; i < inputs.size(); i++) {
      TORCH_CHECK_TYPE(inputs[i].dtype() == outputs[i].dtype(),
                       "input tensor must be the same type as the output tensor.");
      int64_t count = outputs[i].numel();
      TORCH_CHECK_VALUE(inputs[i].numel() == count * size_,
                        "input tensor must be the same size as output size times world size");
      Tensor all = whole(*transfer, inputs[i]).view(-1).clone();
      reduce_everywhere(*transfer, all, inputs[i].scalar_type(), options.reduceOp);
      transfer->deliver(all.narrow(0, rank_ * count, count), outputs[i]);
    }
    return started(transfer, outputs);
  }

  Work gather(std::vector<Tensors>& outputs, Tensors& inputs, const c10d::GatherOptions& options) override {
    auto transfer = start(inputs);
    Tensors own = {transfer->twin(inputs[0])};
    auto twins = twins_of(*transfer, outputs, inputs[0].device());
    transfer->add(gloo_->gather(twins, own, options));
    return started(transfer, outputs.empty() ? Tensors() : outputs[0]);
  }

  Work scatter(Tensors& outputs, std::vector<Tensors>& inputs, const c10d::ScatterOptions& options) override {
    auto transfer = start(outputs);
    Tensors own = {transfer->twin(outputs[0])};
    auto twins = twins_of(*transfer, inputs, outputs[0].device());
    transfer->add(gloo_->scatter(own, twins, options));
    return started(transfer, outputs);
  }

  Work alltoall_base(Tensor& output, Tensor& input, std::vector<int64_t>& output_splits,
                     std::vector<int64_t>& input_splits, const c10d::AllToAllOptions& options) override {
    auto transfer = start({input}, {output});
    Tensor to = transfer->twin(output), from = transfer->twin(input);
    transfer->add(gloo_->alltoall_base(to, from, output_splits, input_splits, options));
    return started(transfer, {output});
  }

  Work alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) override {
    auto transfer = start(inputs, outputs);
    auto output_counts = counts_of(outputs), input_counts = counts_of(inputs);
    Tensor to = transfer->joined(outputs), from = transfer->joined(inputs);
    Tensors pieces = to.split_with_sizes(output_counts);
    transfer->add(gloo_->alltoall_base(to, from, output_counts, input_counts, options));
    for (size_t i = 0; i < outputs.size(); i++) transfer->deliver(pieces[i], outputs[i]);
    return started(transfer, outputs);
  }

  // NCCL has no tags: messages between two ranks arrive in their order.
  Work send(Tensors& tensors, int to, int) override {
    auto transfer = start_message(tensors[0]);
    Tensors twins = {transfer->raw(tensors[0])};
    if (to == rank_) {
      to_itself_->push_back(twins[0].clone());
    } else {
      transfer->add(gloo_->send(twins, to, 0));
    }
    return in_batch(transfer, tensors, /*is_send=*/true);
  }

  Work recv(Tensors& tensors, int from, int) override {
    auto transfer = start_message(tensors[0]);
    Tensors twins = {transfer->raw(tensors[0])};
    if (from == rank_) {
      transfer->afterwards([twins, sent = to_itself_] {
        TORCH_CHECK_WITH(DistBackendError, !sent->empty(),
                         "NCCL error: invalid usage: a rank receives from itself, and never sent");
        twins[0].copy_(sent->front());
        sent->pop_front();
      });
    } else {
      transfer->add(gloo_->recv(twins, from, 0));
    }
    return in_batch(transfer, tensors, /*is_send=*/false);
  }

  Work recvAnysource(Tensors&, int) override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "ProcessGroupNCCL does not support recvAnysource");
  }

  Work barrier(const c10d::BarrierOptions& options) override {
    // Without `device_ids`, NCCL guesses a GPU from the rank.
    if (!options.device_ids.empty()) claim(Device(kCUDA, options.device_ids[0]));
    finish_last();
    auto transfer = make_intrusive<Transfer>();
    transfer->add(gloo_->barrier({.timeout = options.timeout}));
    return started(transfer, {});
  }

 private:
  // Checks a collective's tensors. Those of one group run in their order, as on NCCL's stream.
  intrusive_ptr<Transfer> start(const Tensors& tensors, const Tensors& more = {}) {
    TORCH_CHECK_VALUE(!tensors.empty(), "Tensor list must be nonempty");
    for (const Tensors* list : {&tensors, &more}) {
      for (const Tensor& each : *list) {
        check(each);
        TORCH_CHECK_VALUE(!is_nccl_ || each.is_contiguous(each.suggest_memory_format()),
                          "Tensors must be contiguous");
      }
    }
    claim(tensors[0].device());
    finish_last();
    return make_intrusive<Transfer>();
  }

  intrusive_ptr<Transfer> start_message(const Tensor& tensor) {
    TORCH_CHECK(is_nccl_, "gloo cannot send or receive a tensor that is on a GPU");
    check(tensor);
    TORCH_CHECK_VALUE(tensor.is_non_overlapping_and_dense(),
                      "Tensors for P2P must be non-overlapping and dense");
    claim(tensor.device());
    return make_intrusive<Transfer>();
  }

  Work started(const intrusive_ptr<Transfer>& transfer, const Tensors& outputs) {
    std::lock_guard held(lock_);
    last_ = transfer;
    return in_batch(transfer, outputs, /*is_send=*/false);
  }

  Work in_batch(const intrusive_ptr<Transfer>& transfer, const Tensors& outputs, bool is_send) {
    transfer->begin(outputs, is_send);
    if (batch_) batch_->add(transfer);
    return transfer;
  }

  void finish_last() {
    std::unique_lock held(lock_);
    intrusive_ptr<Transfer> last = last_.lock();
    held.unlock();
    if (last) last->wait();
  }

  void check(const Tensor& tensor) const {
    TORCH_CHECK_VALUE(tensor.is_cuda() && !tensor.is_sparse(), "Tensors must be CUDA and dense");
    TORCH_CHECK_TYPE(!is_nccl_ || tensor.scalar_type() != kShort,
                     "Input tensor data type is not supported for NCCL process group: Short");
  }

  // The first rank of a group to use a GPU has it. NCCL_HOSTID tells one node from another.
  void claim(Device device) {
    Driver::require(device.index());
    std::lock_guard held(lock_);
    if (!is_nccl_ || size_ == 1 || claimed_.count(device.index())) return;
    const char* host = std::getenv("NCCL_HOSTID");
    int number = Driver::visible()[device.index()];
    std::string own = std::to_string(rank_);
    auto first = store_->compareSet(str("gpu/", host ? host : "", "/", number), std::string(), own);
    TORCH_CHECK_WITH(DistBackendError, first == own,
                     "NCCL error: invalid usage\nncclInvalidUsage: This usually reflects invalid "
                     "usage of NCCL library.\nLast error:\nDuplicate GPU detected : rank ",
                     rank_, " and rank ", first, " both on CUDA device ", number);
    claimed_.insert(device.index());
  }

  // A twin that gloo can read and write in one piece.
  static Tensor whole(Transfer& transfer, const Tensor& tensor) {
    if (tensor.is_contiguous()) return transfer.twin(tensor);
    if (tensor.is_non_overlapping_and_dense()) return transfer.raw(tensor);
    Tensor buffer = transfer.joined({tensor});
    transfer.deliver(buffer, tensor);
    return buffer;
  }

  static std::vector<Tensors> twins_of(Transfer& transfer, const std::vector<Tensors>& lists, Device device) {
    std::vector<Tensors> twins(lists.size());
    for (size_t i = 0; i < lists.size(); i++) {
      for (const Tensor& each : lists[i]) {
        TORCH_CHECK_VALUE(each.is_cuda(), "Tensors must be CUDA and dense");
        twins[i].push_back(transfer.twin(each));
      }
    }
    return twins;
  }

  static std::vector<int64_t> counts_of(const Tensors& tensors) {
    std::vector<int64_t> counts;
    for (const Tensor& each : tensors) counts.push_back(each.numel());
    return counts;
  }

  void reduce_everywhere(Transfer& transfer, const Tensor& twin, ScalarType type, const ReduceOp& op) {
    Tensors twins = {twin};
    transfer.add(gloo_->allreduce(twins, {.reduceOp = prepared(transfer, twin, type, op)}));
  }

  // Scales `twin` as `op` asks, and returns the operation that is left for gloo.
  ReduceOp prepared(Transfer& transfer, const Tensor& twin, ScalarType type, const ReduceOp& op) const {
    TORCH_CHECK(!isFloat8Type(type), "Unsupported Float8 type for NCCL reduction");
    switch (op.op_) {
      case ReduceOp::SUM:
        return type == kBool ? ReduceOp::MAX : ReduceOp::SUM;
      case ReduceOp::AVG:
        TORCH_CHECK_TYPE(type != kBool, "Cannot use ReduceOp.AVG with boolean inputs");
        if (twin.is_floating_point()) {
          twin.mul_(1.0 / size_);
        } else {
          transfer.afterwards([twin, size = size_] { twin.div_(size, "trunc"); });
        }
        return ReduceOp::SUM;
      case ReduceOp::PREMUL_SUM: {
        auto& factor = static_cast<c10d::NCCLPreMulSumSupplement&>(*op.supplement_);
        bool is_tensor = factor.tensor_factor.defined();
        twin.mul_(is_tensor ? factor.tensor_factor.item<double>() : factor.double_factor);
        return ReduceOp::SUM;
      }
      case ReduceOp::BAND:
        TORCH_CHECK_VALUE(!is_nccl_, "Cannot use ReduceOp.BAND with NCCL");
        return op;
      case ReduceOp::BOR:
        TORCH_CHECK_VALUE(!is_nccl_, "Cannot use ReduceOp.BOR with NCCL");
        return op;
      case ReduceOp::BXOR:
        TORCH_CHECK_VALUE(!is_nccl_, "Cannot use ReduceOp.BXOR with NCCL");
        return op;
      default:
        return op;
    }
  }

  intrusive_ptr<c10d::Backend> gloo_;
  intrusive_ptr<c10d::Store> store_;
  bool is_nccl_;
  std::mutex lock_;
  std::set<DeviceIndex> claimed_;
  weak_intrusive_ptr<Transfer> last_{intrusive_ptr<Transfer>()};
  intrusive_ptr<Transfer> batch_;
  std::shared_ptr<std::deque<Tensor>> to_itself_ = std::make_shared<std::deque<Tensor>>();
};

// `holder` is a group that has only gloo, since a backend cannot be an operator's argument.
inline void attach_backend(const intrusive_ptr<c10d::ProcessGroup>& group,
                           const intrusive_ptr<c10d::ProcessGroup>& holder, bool is_nccl) {
  auto backend = make_intrusive<Backend>(holder->getBackend(kCPU), group->getStore(), is_nccl);
  // A group keeps one backend of each type, and gloo's is taken by the CPU.
  auto type = is_nccl ? c10d::ProcessGroup::NCCL : c10d::ProcessGroup::CUSTOM;
  group->setBackend(kCUDA, type, backend);
}

}  // namespace emulated
