"""The command that runs the demo."""

import typer

from app.cli.serving import Host, Port

commands = typer.Typer()


@commands.command()
def demo(host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Run the gateway with a sample shop and CRM. It needs no key, and keeps nothing."""
    from app.cli.process import run_until_stopped
    from app.demo.banner import banner
    from app.demo.running import running_demo
    from app.server import listen
    from app.settings.environment import load_settings
    from app.telemetry.logs import configure_logs

    settings = load_settings()
    configure_logs(settings.log_level)
    run_until_stopped(running_demo(settings, listen(host, port)), lambda ready: typer.echo(banner(ready, settings)))
