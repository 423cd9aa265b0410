// One collective or message on a GPU's tensors, while gloo carries it out on their twins.
#pragma once

#include <c10/util/ScopeExit.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <list>

#include "twins.h"

namespace emulated {

class Transfer final : public c10d::Work {
 public:
  // The twin's memory lasts as long as this does: FSDP frees a buffer as soon as a stream, and not
  // the host, has waited for it.
  Tensor twin(const Tensor& tensor) {
    Tensor made = laid_over(twin_of(tensor.storage()), tensor);
    // gloo knows neither, and they are only ever moved or, if boolean, compared.
    if (made.scalar_type() == kBool || isFloat8Type(made.scalar_type())) made = made.view(kByte);
    return held_.emplace_back(made);
  }

  // The elements as NCCL sees them, in the order of their memory.
  Tensor raw(const Tensor& dense) { return twin(dense).as_strided({dense.numel()}, {1}); }

  // The elements of several tensors, copied into one buffer.
  Tensor joined(const std::vector<Tensor>& tensors) {
    std::vector<Tensor> pieces;
    for (const Tensor& each : tensors) pieces.push_back(twin(each).reshape(-1));
    return held_.emplace_back(at::cat(pieces));
  }

  // Copies `buffer` into `tensor` once the transfer has ended.
  void deliver(const Tensor& buffer, const Tensor& tensor) {
    Tensor to = twin(tensor);
    afterwards([buffer, to] { to.copy_(buffer.view(to.sizes())); });
  }

  void add(intrusive_ptr<c10d::Work> part) { parts_.push_back(std::move(part)); }
  void afterwards(std::function<void()> step) { steps_.push_back(std::move(step)); }

  // `outputs` are what its future holds.
  void begin(std::vector<Tensor> outputs, bool is_send) {
    outputs_ = std::move(outputs);
    is_send_ = is_send;
    std::lock_guard held(list_lock());
    in_flight().remove_if([](const auto& each) { return each->ended_.load(); });
    in_flight().push_back(intrusive_ptr<Transfer>::reclaim_copy(this));
  }

  bool wait(std::chrono::milliseconds timeout = kNoTimeout) override {
    {
      std::lock_guard held(waiting_);
      // Each part is waited for once: a second wait for a message of gloo's never ends.
      auto parts = std::exchange(parts_, {});
      auto steps = std::exchange(steps_, {});
      auto end = make_scope_exit([&] { ended_ = true; });
      for (auto& part : parts) part->wait(timeout);
      at::AutoDispatchBelowADInplaceOrView unrecorded;
      for (auto& step : steps) step();
      held_.clear();
    }
    auto self = intrusive_ptr<Transfer>::reclaim_copy(this);
    {
      std::lock_guard held(list_lock());
      in_flight().remove(self);
    }
    synchronize();  // tells torch's functional collectives that it was waited for
    return true;
  }

  // gloo cannot say whether a message has arrived without waiting for it.
  bool isCompleted() override { return wait(); }
  void blockCurrentStream() override { wait(); }
  std::vector<Tensor> result() override { return outputs_; }

  intrusive_ptr<ivalue::Future> getFuture() override {
    wait();
    auto future = make_intrusive<ivalue::Future>(ListType::ofTensors());
    future->markCompleted(outputs_);
    return future;
  }

  // A send is left alone: NCCL would have put it in a buffer, where gloo waits for the receiver.
  static void finish_all() {
    std::unique_lock held(list_lock());
    auto all = in_flight();
    held.unlock();
    for (auto& each : all) {
      if (!each->is_send_) each->wait();
    }
  }

 private:
  // A transfer goes on even if its caller drops the handle.
  static std::list<intrusive_ptr<Transfer>>& in_flight() {
    static auto* all = new std::list<intrusive_ptr<Transfer>>;
    return *all;
  }
  static std::mutex& list_lock() {
    static std::mutex lock;
    return lock;
  }

  std::vector<intrusive_ptr<c10d::Work>> parts_;
  std::vector<std::function<void()>> steps_;
  std::vector<Tensor> held_, outputs_;
  std::mutex waiting_;
  std::atomic<bool> ended_ = false;
  bool is_send_ = false;
};

inline void finish_collectives() { Transfer::finish_all(); }

}  // namespace emulated
