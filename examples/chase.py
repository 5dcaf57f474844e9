"""A small pygame game whose enemies learn to hunt you while you play. Steer with the arrow keys.

python examples/chase.py                          # they learn, and are saved in runs/Enemy-N
python examples/chase.py --play runs/Enemy-1      # face them as they were left
python examples/chase.py --bot --frames 7200      # a scripted player, as fast as it will go
"""

import argparse
import random

import pygame
from pygame import Vector2

from sandlot import PPO, Academy, Agent, Trainer

FIELD = pygame.Rect(0, 0, 800, 600)
ENEMIES = 16
ALGORITHM = PPO(discount=0.95)  # a chase needs to look only about a second ahead


def disc(radius, color):
    image = pygame.Surface((2 * radius, 2 * radius), pygame.SRCALPHA)
    pygame.draw.circle(image, color, (radius, radius), radius)
    return image


class Player(pygame.sprite.Sprite):
    """Runs about, with a blade that circles it."""

    def __init__(self):
        super().__init__()
        self.image = disc(14, "skyblue")
        self.rect = self.image.get_frect(center=FIELD.center)
        self.blade = Vector2(45, 0)
        self.bites = self.kills = 0

    def move(self, direction):
        self.rect.move_ip(3 * direction.normalize() if direction else direction)
        self.rect.clamp_ip(FIELD)
        self.blade.rotate_ip(4)


class Enemy(pygame.sprite.Sprite, Agent):
    """An ordinary sprite, with a few hooks added."""

    continuous_actions = 2
    decision_period = 3
    max_step = 600

    def __init__(self, player, position):
        super().__init__()
        self.image = disc(8, "tomato")
        self.rect = self.image.get_frect(center=position)
        self.player = player

    @property
    def to_player(self):
        return Vector2(self.player.rect.center) - self.rect.center

    def collect_observations(self, sensor):
        distance = self.to_player.length()
        sensor.add(*self.to_player / max(distance, 1), distance, *self.player.blade)

    def on_action_received(self, action):
        before = self.to_player.length()
        self.rect.move_ip(4 * Vector2(*action.continuous) / max(1, Vector2(*action.continuous).length()))
        self.rect.clamp_ip(FIELD)
        self.add_reward((before - self.to_player.length()) / 400)
        if (self.to_player + self.player.blade).length() < 24:
            self.player.kills += 1
            self.die(reward=-1)
        elif self.to_player.length() < 22:
            self.player.bites += 1
            self.die(reward=1)

    def die(self, reward):
        self.add_reward(reward)
        self.despawn()  # leaves the academy
        self.kill()  # leaves pygame's groups


def from_keys():
    keys = pygame.key.get_pressed()
    return Vector2(keys[pygame.K_RIGHT] - keys[pygame.K_LEFT], keys[pygame.K_DOWN] - keys[pygame.K_UP])


def from_script(frame):
    return Vector2(1, 0).rotate(frame)  # round and round


def run(academy, bot=False, frames=None):
    """Play until the window closes or `frames` have passed, and return the player."""
    pygame.display.init()
    pygame.font.init()
    screen, clock, font = pygame.display.set_mode(FIELD.size), pygame.time.Clock(), pygame.Font(None, 28)
    player, enemies, rng = Player(), pygame.sprite.Group(), random.Random(0)
    with academy:  # saves on the way out
        while academy.ticks != frames and all(event.type != pygame.QUIT for event in pygame.event.get()):
            player.move(from_script(academy.ticks) if bot else from_keys())
            if len(enemies) < ENEMIES:
                corner = rng.choice([FIELD.topleft, FIELD.topright, FIELD.bottomleft, FIELD.bottomright])
                enemies.add(academy.add(Enemy(player, corner)))

            academy.step()

            if bot and academy.ticks % 30:
                continue
            screen.fill("gray10")
            enemies.draw(screen)
            screen.blit(player.image, player.rect)
            pygame.draw.circle(screen, "white", player.blade + player.rect.center, 16, 3)
            screen.blit(font.render(f"bitten {player.bites}   slain {player.kills}", True, "white"), (10, 10))
            pygame.display.flip()
            clock.tick(0 if bot else 60)
    pygame.quit()
    return player


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--play", metavar="RUN", help="play against a trained run, which learns no more")
    parser.add_argument("--bot", action="store_true", help="let a script steer, at full speed")
    parser.add_argument("--frames", type=int, help="stop after this many frames")
    options = parser.parse_args()

    academy = Academy(policies=options.play) if options.play else Academy(trainer=Trainer(ALGORITHM))
    player = run(academy, options.bot, options.frames)
    print(f"Bitten {player.bites} times, and slew {player.kills}.")
    if academy.trainer:
        print(f"The enemies are saved in {academy.trainer.path}")


if __name__ == "__main__":
    main()
