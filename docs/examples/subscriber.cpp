// Prints each event, and warns of missed ones.
//
//   apt install g++ cppzmq-dev libmsgpack-cxx-dev
//   g++ -std=c++17 -DMSGPACK_NO_BOOST subscriber.cpp -lzmq -o subscriber
//   ./subscriber tcp://127.0.0.1:5556
#include <cstdint>
#include <iostream>
#include <map>
#include <string>

#include <msgpack.hpp>
#include <zmq.hpp>

int main(int argc, char** argv) {
    zmq::context_t context;
    zmq::socket_t socket(context, zmq::socket_type::sub);
    socket.set(zmq::sockopt::subscribe, "aed/event/");  // or "aed/event/knock/" for one `label`
    socket.connect(argc > 1 ? argv[1] : "tcp://127.0.0.1:5556");

    std::string last_run;
    std::uint64_t last_seq = 0;
    zmq::message_t topic, payload;
    while (socket.recv(topic) && socket.recv(payload)) {
        auto unpacked = msgpack::unpack(payload.data<char>(), payload.size());
        auto event = unpacked->as<std::map<std::string, msgpack::object>>();

        auto run = event.at("run").as<std::string>();
        auto seq = event.at("seq").as<std::uint64_t>();
        if (run == last_run && seq != last_seq + 1)
            std::cerr << "missed " << seq - last_seq - 1 << " events\n";
        last_run = run;
        last_seq = seq;

        auto end_reason = event.at("end_reason").as<std::string>();
        if (end_reason == "ignored" || end_reason == "muted") continue;
        std::cout << event.at("label").as<std::string>();
        for (auto& [label, confidence] : event.at("other_labels").as<std::map<std::string, double>>())
            std::cout << " + " << label;
        std::cout << " at " << event.at("onset").as<double>() << " s";
        if (auto azimuth = event.at("azimuth_deg"); !azimuth.is_nil())
            std::cout << " from " << azimuth.as<double>() << " degrees";
        std::cout << std::endl;
    }
}
