from pinfold.worker import up


async def bind(swarm, abandon_runs=False, take_over=False):
    return await up.bind(swarm, abandon_runs=abandon_runs, take_over=take_over, notify=print)
