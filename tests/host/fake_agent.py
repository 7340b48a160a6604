"""An agent for the faults that no real one can be made to show. Its process is real; its words are the test's."""

import asyncio

from clock import until
from hostler.agents.base import Agent, Driver, Invocation, Login, step
from hostler.agents.signals import Finished
from hostler.model.catalog import Offer


class FakeDriver(Driver):
    def __init__(self, launch, write, emit, agent):
        super().__init__(launch, write, emit)
        self.agent = agent
        self.running = False
        self.lines = []
        self.prompts, self.steers, self.replies, self.aborts = [], [], [], 0

    def invocation(self):
        return Invocation(args=["-c", f"{self.agent.opening}; read code; exit $code"])

    def receive(self, line):
        self.lines.append(line)

    async def start(self):
        for name, work in self.agent.start_steps.items():
            async with step(name):
                await work()
        return "session"

    async def prompt(self, message):
        self.prompts.append(message.text)
        await self.agent.on_prompt(self)
        self.running = True

    async def steer(self, message):
        self.steers.append(message.text)
        return await self.agent.on_steer(self)

    async def offer(self):
        await self.agent.on_offer(self)
        return Offer()

    async def history(self, session):
        for batch in self.agent.history:
            await asyncio.sleep(0)
            yield batch()

    async def abort(self):
        self.aborts += 1
        await self.agent.on_abort(self)

    async def reply(self, key, reply):
        self.replies.append((key, reply))

    def finish(self, status="completed", *signals, error=None):
        if self.running:
            self.running = False
            self.emit([*signals, Finished(status, error)])

    def exit(self, code=1):
        self.write(b"%d\n" % code)


class FakeAgent(Agent):
    title = "Fake"
    program = "sh"
    package = tested_version = login_command = ""
    enclosing = ()
    features = frozenset({"steer", "import", "tokens", "subagents"})

    def __init__(self):
        self.reset()

    def reset(self):
        self.drivers = []
        self.opening = ":"  # a command
        self.start_steps = {}
        self.on_prompt = lambda driver: asyncio.sleep(0)
        self.on_abort = self.obey
        self.on_steer = lambda driver: asyncio.sleep(0, driver.running)
        self.on_offer = lambda driver: asyncio.sleep(0)
        self.history = []

    async def running(self, conversation, text="go", **options):
        """Send a prompt, and wait until the agent has it."""
        turn = await conversation.send(text, **options)
        await until(lambda: any(each.running and text in each.prompts[-1][-200:] for each in self.drivers[-1:]))
        return turn, self.drivers[-1]

    @staticmethod
    async def obey(driver):
        driver.finish("stopped")

    def state(self, env):
        return []

    def login(self, env, configured, model):
        return Login(None)

    def driver(self, launch, write, emit):
        self.drivers.append(FakeDriver(launch, write, emit, self))
        return self.drivers[-1]


AGENT = FakeAgent()
