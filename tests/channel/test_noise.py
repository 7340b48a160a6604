import struct
import traceback

import pytest
from hypothesis import given
from hypothesis import strategies as st
from noise.connection import Keypair, NoiseConnection

from hostler.channel.hello import Address, Hello, PairingLink
from hostler.channel.noise import Broken, DeviceHandshake, HostHandshake, PrivateKey, PublicKey, prologue
from hostler.channel.records import Records
from hostler.channel.responder import Responder
from hostler.model.errors import Misuse, NotAllowed, TooLarge

HOST, DEVICE = PrivateKey.from_bytes(b"h" * 32), PrivateKey.from_bytes(b"d" * 32)
PLACE = ("a" * 32, "b" * 32, 7)
BINDING = prologue(*PLACE)
SECRET = "open-sesame"
LINK = PairingLink(Address("wss://relay.example/a%20b", PLACE[0], HOST.public), SECRET)
PRIME = 2**255 - 19
ORDER_EIGHT = [
    325606250916557431795983626356110631294008115727848805560023387167927233504,
    39382357235489614581723060781553021112529911719440698176882885853963445705823,
]
LOW_ORDER = [
    PublicKey((u + top).to_bytes(32, "little"))
    for u in (0, 1, PRIME - 1, PRIME, PRIME + 1, *ORDER_EIGHT)
    for top in (0, 2**255)
]


def greet(payload=b"{}", host_key=HOST.public):
    device = DeviceHandshake(DEVICE, host_key, BINDING)
    return device, device.write(payload)


def independent(key, initiator):
    peer = NoiseConnection.from_name(b"Noise_IK_25519_AESGCM_SHA256")
    peer.set_keypair_from_private_bytes(Keypair.STATIC, key.to_bytes())
    peer.set_prologue(BINDING)
    if initiator:
        peer.set_as_initiator()
        peer.set_keypair_from_public_bytes(Keypair.REMOTE_STATIC, HOST.public.raw)
    else:
        peer.set_as_responder()
    peer.start_handshake()
    return peer


def check_transport(ciphers, peer):
    records = Records(ciphers)
    for number in range(300):  # past the nonce's lowest byte
        text = b"message %d" % number
        plaintext = b"\0" + len(text).to_bytes(4) + text
        records.put(text)
        (frame,) = records.frames()
        assert frame[:10] == struct.pack("!QH", number, len(plaintext) + 16)
        assert peer.decrypt(frame[10:]) == plaintext
        records.feed(frame[:10] + peer.encrypt(plaintext))
        assert records.take() == text
    assert peer.decrypt(records.ack()[10:]) == b"\2" + records.received.to_bytes(8)
    assert [peer.decrypt(frame[10:]) for frame in (records.ping(), records.close())] == [b"\3", b"\4"]


def test_the_device_agrees_with_an_independent_responder():
    peer = independent(HOST, initiator=False)
    device, message = greet(b"hello")
    assert peer.read_message(message) == b"hello"
    payload, ciphers = device.read(bytes(peer.write_message(b"welcome")))
    assert payload == b"welcome"
    check_transport(ciphers, peer)


def test_the_host_agrees_with_an_independent_initiator():
    peer = independent(DEVICE, initiator=True)
    host = HostHandshake(HOST, BINDING, bytes(peer.write_message(b"hello")))
    assert (host.device_key, host.payload) == (DEVICE.public, b"hello")
    answer, ciphers = host.write(b"welcome")
    assert peer.read_message(answer) == b"welcome"
    check_transport(ciphers, peer)


def test_the_prologue_has_these_bytes():
    assert prologue("hôst", "reg", 1234) == b"\x00\x09hostler-1\x00\x05h\xc3\xb4st\x00\x03reg\x00\x041234"


def test_a_handshake_for_another_host_fails():
    with pytest.raises(Broken):
        HostHandshake(HOST, BINDING, greet(host_key=PrivateKey.generate().public)[1])


def test_a_device_cannot_claim_a_key_that_it_does_not_hold():
    impostor = PrivateKey.generate()
    impostor.public = DEVICE.public
    with pytest.raises(Broken):
        HostHandshake(HOST, BINDING, DeviceHandshake(impostor, HOST.public, BINDING).write(b""))


@pytest.mark.parametrize("place", [("c" * 32, "b" * 32, 7), ("a" * 32, "c" * 32, 7), ("a" * 32, "b" * 32, 8)])
def test_a_handshake_replayed_elsewhere_fails(place):
    _, message = greet(b'{"service": "api", "version": "1", "later": 1}')
    assert Responder(HOST, *PLACE).read(message) == (DEVICE.public, Hello("api", "1"))
    with pytest.raises(Broken):
        Responder(HOST, *place).read(message)


def test_the_answer_to_another_handshake_fails():
    answer, _ = HostHandshake(HOST, BINDING, greet()[1]).write(b"")
    with pytest.raises(Broken):
        greet()[0].read(answer)


def test_a_handshake_with_any_byte_changed_or_cut_off_fails():
    def spoiled(message, at):
        return message[:at], message[:at] + bytes([message[at] ^ 0x80]) + message[at + 1 :]

    _, message = greet()
    for at in range(len(message)):
        for bad in spoiled(message, at):
            with pytest.raises(Broken):
                HostHandshake(HOST, BINDING, bad)
    for at in range(50):
        for kind in (0, 1):
            device, message = greet()
            answer, _ = HostHandshake(HOST, BINDING, message).write(b"{}")
            with pytest.raises(Broken):
                device.read(spoiled(answer, at)[kind])


@given(st.binary(max_size=95) | st.binary(min_size=96, max_size=200))
def test_noise_for_a_handshake_raises_only_the_channels_error(junk):
    for read, message in [
        (Responder(HOST, *PLACE).read, junk),
        (Responder(HOST, *PLACE).read, greet(junk)[1]),
        (greet()[0].read, junk),
    ]:
        with pytest.raises(Broken):
            read(message)


@pytest.mark.limit("channel.noise:PAYLOAD_LIMIT")
def test_a_payload_over_the_limit_is_neither_sent_nor_read():
    assert len(HostHandshake(HOST, BINDING, greet(bytes(4096))[1]).payload) == 4096
    with pytest.raises(TooLarge):
        greet(bytes(4097))
    with pytest.raises(Broken, match="too long"):
        HostHandshake(HOST, BINDING, bytes(independent(DEVICE, initiator=True).write_message(bytes(4097))))


def test_a_long_refusal_still_fits():
    responder = Responder(HOST, *PLACE)
    device, message = greet(b'{"service": "api", "version": "1"}')
    responder.read(message)
    assert b'"not_allowed"' in device.read(responder.refuse(NotAllowed("\1" * 9000)))[0]


def test_keys_of_low_order_are_refused_everywhere():
    for key in LOW_ORDER:
        with pytest.raises(Misuse, match="low order"):
            PublicKey.parse(str(key))
        with pytest.raises(Broken, match="low order"):
            HostHandshake(HOST, BINDING, key.raw + greet()[1][32:])
        with pytest.raises(Broken, match="low order"):
            greet()[0].read(key.raw + bytes(16))
        weak = PrivateKey.generate()
        weak.public = key
        with pytest.raises(Broken, match="low order"):
            HostHandshake(HOST, BINDING, DeviceHandshake(weak, HOST.public, BINDING).write(b""))


def test_a_public_key_names_its_suite():
    text = str(HOST.public)
    assert text.startswith("hostler-1:")
    assert PublicKey.parse(text) == PrivateKey.from_bytes(HOST.to_bytes()).public
    with pytest.raises(Misuse, match="Upgrade"):
        PublicKey.parse(text.replace("hostler-1", "hostler-2"))
    for bad in (text[:-1], text + "A", text[:-1] + "é", text.partition(":")[2], ""):
        with pytest.raises(Misuse, match="not a public key"):
            PublicKey.parse(bad)


def test_a_pairing_link_survives_being_pasted():
    text = str(LINK)
    assert text.startswith("hostler://pair#relay=")
    assert PairingLink.parse(f"\ufeff {text[:80]}\r\n{text[80:]}\n") == LINK
    for_a_page = PairingLink(LINK.address, SECRET, "https://page.example/hostler/")
    assert PairingLink.parse(str(for_a_page)) == for_a_page


@given(st.integers(0, len(str(LINK))), st.integers(0, 20), st.text("#&=%:/[]@é\0a1", max_size=4))
def test_a_spoiled_link_is_refused_without_being_quoted(at, lost, added):
    try:
        link = PairingLink.parse(str(LINK)[:at] + added + str(LINK)[at + lost :])
    except Misuse as error:
        assert SECRET not in "".join(traceback.format_exception(error))
    else:
        assert PairingLink.parse(str(link)) == link


def test_no_repr_or_error_holds_a_secret():
    with pytest.raises(Broken) as caught:
        Responder(HOST, *PLACE).read(greet(b'{"service": ["%b"]}' % SECRET.encode())[1])
    shown = repr([HOST, LINK, Hello("api", "1", SECRET), vars(greet()[0]), traceback.format_exception(caught.value)])
    for secret in (SECRET, "h" * 12, "d" * 12, HOST.to_bytes().hex()):
        assert secret not in shown
